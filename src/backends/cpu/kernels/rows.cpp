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
    F32 value = (load_first(x + i, width - i) - mean) * scale * load_first(gain + i, width - i);
    if (bias != nullptr) value += load_first(bias + i, width - i);
    store_first(out + i, width - i, value);
  }
}

void epilogue(const EpilogueArgs& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    for (int column = 0; column < args.columns; column += kLanes) {
      const int count = args.columns - column;
      const auto biased = [&](const float* sums, const float* bias) {
        const F32 value = load<F32>(sums + row * args.sums_stride + column);
        return bias != nullptr ? value + load_first(bias + column, count) : value;
      };
      const int64_t at = row * args.out_stride + column;
      F32 value = biased(args.sums, args.bias);
      if (args.up != nullptr) value = silu(value) * biased(args.up, args.up_bias);
      if (args.residual != nullptr) value += load_first(args.residual + at, count);
      store_first(args.out + at, count, value);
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
    prefetch(bytes + first + 2048, 256);
    TEMPER_UNROLL
    for (size_t i = 0; i < 256; i += sizeof(I32)) seen |= load<I32>(bytes + first + i);
  }
  return sum_lanes(seen);
}

double spin_multipliers(int64_t rounds) {
  constexpr int kChains = 12;
  I32 sums[kChains] = {};
  const I32 codes = lane_indices();
  for (int64_t round = 0; round < rounds; ++round) {
    TEMPER_UNROLL
    for (I32& sum : sums) {
      sum = dot<false>(sum, codes, sum);
      pin(sum);
    }
  }
  volatile int32_t sink = 0;
  TEMPER_UNROLL
  for (const I32 sum : sums) sink = sink + sum_lanes(sum);
  return 2.0 * 4 * kLanes * kChains * rounds;
}

}  // namespace temper::cpu::TEMPER_ISA
