// Kernels that pass along a row once or twice.

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/vector.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

// The sum of term(x[i]) in four chains. term(rest) must be zero.
template <class Term>
float sum_row(const float* x, int64_t width, float rest, Term term) {
  F32 sums[4] = {};
  int64_t i = 0;
  for (; i + 4 * kLanes <= width; i += 4 * kLanes) {
    TEMPER_UNROLL
    for (int chain = 0; chain < 4; ++chain) sums[chain] += term(load<F32>(x + i + chain * kLanes));
  }
  for (; i < width; i += kLanes) sums[0] += term(load_first(x + i, width - i, rest));
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

}  // namespace

void normalise(const NormArgs& args) {
  const auto [x, gain, bias, out, width, epsilon, centre] = args;
  const float mean = centre ? sum_row(x, width, 0, [](F32 value) { return value; }) / width : 0;
  const float squares = sum_row(x, width, mean, [&](F32 value) { return (value - mean) * (value - mean); });
  const float scale = 1 / __builtin_sqrtf(squares / width + epsilon);
  for (int64_t i = 0; i < width; i += kLanes) {
    prefetch_far(x + width + i);  // The next row, if the rows are dense.
    prefetch_far(out + width + i);
    F32 value = (load_first(x + i, width - i) - mean) * scale * load_first(gain + i, width - i);
    if (bias != nullptr) value += load_first(bias + i, width - i);
    store_first(out + i, width - i, value);
  }
}

// A task's rows are short and far apart, which the processor's own prefetcher does not follow.
void epilogue(const EpilogueArgs& args) {
  constexpr int kRowsAhead = 8;
  const auto [sums, bias, up, up_bias, sums_stride, residual, out, out_stride, rows, columns] = args;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t ahead = row + kRowsAhead < rows ? kRowsAhead * out_stride : 0;
    for (int column = 0; column < columns; column += kLanes) {
      const int count = columns - column;
      const auto biased = [&](const float* terms, const float* offsets) {
        const F32 value = load<F32>(terms + row * args.sums_stride + column);
        return offsets != nullptr ? value + load_first(offsets + column, count) : value;
      };
      const int64_t at = row * out_stride + column;
      prefetch(out + at + ahead);
      F32 value = biased(sums, bias);
      if (up != nullptr) value = silu(value) * biased(up, up_bias);
      if (residual != nullptr) {
        prefetch(residual + at + ahead);
        value += load_first(residual + at, count);
      }
      store_first(out + at, count, value);
    }
  }
}

void narrow_to_f16(const float* values, int count, std::byte* halves) {
  for (int i = 0; i < count; i += kLanes) store_f16(halves + 2 * i, load<F32>(values + i));
}

void copy_logits(const float* logits, int64_t count, float* copy) {
  int64_t i = 0;
  for (; i < count; i += kLanes) store(copy + i, max(load_first(logits + i, count - i, -kInfinity), splat(-kInfinity)));
  for (; i % kLogitChunk != 0; i += kLanes) store(copy + i, splat(-kInfinity));
}

void chunk_maxima(const float* logits, int64_t chunks, float* maxima) {
  for (int64_t chunk = 0; chunk < chunks; ++chunk, logits += kLogitChunk) {
    F32 largest = load<F32>(logits);
    TEMPER_UNROLL
    for (int i = kLanes; i < kLogitChunk; i += kLanes) largest = max(largest, load<F32>(logits + i));
    maxima[chunk] = max_lanes(largest);
  }
}

double exponentiate(const float* logits, int64_t chunks, float best, float* weights) {
  double total = 0;
  for (int64_t first = 0; first < chunks * kLogitChunk; first += kLogitChunk) {
    F32 sums = {};
    for (int64_t i = first; i < first + kLogitChunk; i += kLanes) {
      const F32 weight = exp(load<F32>(logits + i) - best);
      store(weights + i, weight);
      sums += weight;
    }
    total += sum_lanes(sums);
  }
  return total;
}

uint32_t read_memory(const std::byte* bytes, int64_t count) {
  I32 seen = {};
  for (int64_t first = 0; first < count; first += 256) {
    prefetch(bytes + first + 8192, 256);
    TEMPER_UNROLL
    for (size_t i = 0; i < 256; i += sizeof(I32)) seen |= load<I32>(bytes + first + i);
  }
  return sum_lanes(seen);
}

double spin_multipliers(int64_t rounds) {
  constexpr int kChains = 12;
  // Indexed, since a pointer to them would put them in memory and measure that.
  I32 sums[kChains];
  const I32 codes = lane_indices();
  TEMPER_UNROLL
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = codes + chain;
  for (int64_t round = 0; round < rounds; ++round) {
    TEMPER_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      sums[chain] = dot<false>(sums[chain], codes, sums[chain]);
      pin(sums[chain]);
    }
  }
  I32 total = {};
  TEMPER_UNROLL
  for (int chain = 0; chain < kChains; ++chain) total += sums[chain];
  [[maybe_unused]] const volatile int32_t sink = sum_lanes(total);
  return 2.0 * 4 * kLanes * kChains * rounds;
}

}  // namespace temper::cpu::TEMPER_ISA
