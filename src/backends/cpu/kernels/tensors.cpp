// Kernels for plain float tensors in their own layout.

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/low_rank.h"
#include "backends/cpu/kernels/tails.h"
#include "backends/cpu/tensor_kernels.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

constexpr int64_t kBlock = 1024;  // Elements that are summed in f32 lanes, or searched while they are in the cache.
constexpr int kPrefetchBytes = 1024;

// NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself.
TEMPER_FORCE_INLINE I32 is_nan(F32 value) { return value != value; }
TEMPER_FORCE_INLINE bool beats(float value, float best) { return !(value <= best) && !__builtin_isnan(best); }

// Whole vectors of a FloatRun, and its last part of one.
template <class Elements>
struct Reader {
  const std::byte* data;

  TEMPER_FORCE_INLINE const std::byte* address(int64_t index) const { return data + index * Elements::kBytes; }
  TEMPER_FORCE_INLINE F32 at(int64_t index) const { return Elements::read(address(index)); }
  TEMPER_FORCE_INLINE void fetch_ahead(int64_t index) const { prefetch(address(index) + kPrefetchBytes); }

  TEMPER_FORCE_INLINE F32 first(int64_t index, int64_t count, float rest = 0) const {
    if (count >= kLanes) [[likely]] {
      return at(index);
    }
    const I32 bytes = load_bytes(address(index), count * Elements::kBytes);
    return lane_indices() < static_cast<int32_t>(count) ? Elements::read(reinterpret_cast<const std::byte*>(&bytes))
                                                        : splat(rest);
  }
};

template <class Use>
TEMPER_FORCE_INLINE void with_reader(FloatRun run, Use use) {
  if (run.dtype == DType::F32) return use(Reader<F32Elements>{run.data});
  return run.dtype == DType::F16 ? use(Reader<F16Elements>{run.data}) : use(Reader<BF16Elements>{run.data});
}

TEMPER_FORCE_INLINE void store_bf16(void* address, F32 value) {
  const auto bits = U32(value);
  const U32 rounded = is_nan(value) ? bits | 0x400000U : bits + 0x7FFFU + ((bits >> 16) & 1U);
  store(address, __builtin_convertvector(rounded >> 16, Vector<uint16_t, kLanes>));
}

void widen(FloatRun source, int64_t count, float* values) {
  with_reader(source, [=](auto reader) {
    for (int64_t i = 0; i < count; i += kLanes) store_first(values + i, count - i, reader.first(i, count - i));
  });
}

void narrow(const float* values, int64_t count, float factor, float addend, DType dtype, std::byte* target) {
  const auto write_all = [=](int element_bytes, auto write) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) write(target + i * element_bytes, load<F32>(values + i) * factor + addend);
    if (i == count) return;
    I32 last = {};
    write(reinterpret_cast<std::byte*>(&last),
          Reader<F32Elements>{reinterpret_cast<const std::byte*>(values)}.first(i, count - i) * factor + addend);
    store_bytes(target + i * element_bytes, (count - i) * element_bytes, last);
  };
  if (dtype == DType::F32) write_all(4, [](std::byte* address, F32 value) { store(address, value); });
  if (dtype == DType::F16) write_all(2, [](std::byte* address, F32 value) { store_f16(address, value); });
  if (dtype == DType::BF16) write_all(2, [](std::byte* address, F32 value) { store_bf16(address, value); });
}

ScoreSum sum_scores(const ScoreArgs& args) {
  const int64_t count = args.count;
  const float scale = args.scale;
  float* held = args.held;
  F32 largest = splat(-__FLT_MAX__);
  // Keeps what `score` makes of each vector, with minus infinity past the end.
  const auto hold = [&](FloatRun run, auto score) {
    with_reader(run, [&](auto reader) {
      F32 seen = splat(-__FLT_MAX__);
      for (int64_t i = 0; i < count; i += kLanes) {
        reader.fetch_ahead(i);
        F32 scores = score(reader.first(i, count - i), held + i);
        if (count - i < kLanes) scores = lane_indices() < static_cast<int32_t>(count - i) ? scores : splat(-kInfinity);
        store(held + i, scores);
        seen = max(scores, seen);
      }
      largest = seen;
    });
  };
  hold(args.x, [=](F32 x, const float*) { return x * scale; });
  if (args.mask.data != nullptr)
    hold(args.mask, [](F32 mask, const float* scaled) { return load<F32>(scaled) + mask; });

  const float shift = max_lanes(largest);
  const bool log = args.log;
  const int element_bytes = args.x.dtype == DType::F32 ? 4 : 2;
  const std::byte* next = args.x.data + count * element_bytes;
  const std::byte* out = args.out;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    F32 sums = {};
    for (int64_t i = first; i < min(first + kBlock, count); i += kLanes) {
      prefetch_far(next + i * element_bytes);
      __builtin_prefetch(out + i * element_bytes, 1, 2);
      const F32 score = load<F32>(held + i) - shift;
      const F32 weight = exp(score);
      store(held + i, log ? score : weight);
      sums += weight;
    }
    total += sum_lanes(sums);
  }
  return {.largest = shift, .total = static_cast<float>(total)};
}

template <class Reader>
float sum_block(Reader reader, int64_t first, int64_t end) {
  F32 sums[4] = {};
  int64_t i = first;
  for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
    TEMPER_UNROLL
    for (int chain = 0; chain < 4; ++chain) {
      reader.fetch_ahead(i + chain * kLanes);
      sums[chain] += reader.at(i + chain * kLanes);
    }
  }
  for (; i < end; i += kLanes) sums[0] += reader.first(i, end - i);
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Finds the greatest value first, and looks for its place only if it is a new record.
template <class Reader>
void search_block(Reader reader, int64_t first, int64_t end, const ReduceArgs& args, Partial& best) {
  const float sign = args.sign;
  const auto signed_at = [&](int64_t i) { return reader.first(i, end - i, -sign * kInfinity) * sign; };
  F32 largest = splat(-kInfinity);
  I32 nans = {};
  for (int64_t i = first; i < end; i += kLanes) {
    reader.fetch_ahead(i);
    const F32 values = signed_at(i);
    largest = max(values, largest);
    nans -= is_nan(values);
  }
  const float value = max_lanes(nans) > 0 ? __builtin_nanf("") : max_lanes(largest);
  if (!beats(value, best.value)) return;

  I32 negated_place = splat(-int32_t{kBlock});
  for (int64_t i = first; i < end; i += kLanes) {
    const F32 values = signed_at(i);
    const I32 here = static_cast<int32_t>(first - i) - lane_indices();
    negated_place = ((values == value) | is_nan(values)) ? max(here, negated_place) : negated_place;
  }
  best = {.value = value, .index = static_cast<int32_t>(args.first_index + first - max_lanes(negated_place))};
}

void reduce_contiguous(const ReduceArgs& args, Partial& partial) {
  with_reader(args.x, [&](auto reader) {
    double sum = 0;
    for (int64_t first = 0; first < args.count; first += kBlock) {
      const int64_t end = min(first + kBlock, args.count);
      if (args.sums) {
        sum += sum_block(reader, first, end);
      } else {
        search_block(reader, first, end, args, partial);
      }
    }
    if (args.sums) partial.value += static_cast<float>(sum);
  });
}

// Takes Rows rows at once, so that the partial results are loaded and stored less often.
template <int Rows, class Reader>
void reduce_rows(Reader reader, int64_t first_row, const ReduceArgs& args, const PartialColumns& partials) {
  const auto [columns, stride, values, indices] = partials;
  const bool sums = args.sums;
  const float sign = args.sign;
  const auto first_index = static_cast<int32_t>(args.first_index + first_row);
  for (int64_t column = 0; column < columns; column += kLanes) {
    F32 value = load<F32>(values + column);
    I32 index = load<I32>(indices + column);
    TEMPER_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const F32 element = reader.first((first_row + row) * stride + column, columns - column);
      if (sums) {
        value += element;
      } else {
        const I32 wins = ~((element * sign <= value) | is_nan(value));
        value = wins ? element * sign : value;
        index = wins ? splat(first_index + row) : index;
      }
    }
    store(values + column, value);
    store(indices + column, index);
  }
}

void reduce_strided(const ReduceArgs& args, const PartialColumns& partials) {
  with_reader(args.x, [&](auto reader) {
    int64_t row = 0;
    for (; row + 4 <= args.count; row += 4) reduce_rows<4>(reader, row, args, partials);
    for (; row < args.count; ++row) reduce_rows<1>(reader, row, args, partials);
  });
}

// Each sum is a vector of partial sums along k. Rows and columns past the end repeat the last.
template <int Rows, int Columns, class Reader>
void dot_tile(Reader b, const DotArgs& args, int first_row, int first_column) {
  const int64_t k = args.k;
  const float* a_rows[Rows];
  int64_t b_starts[Columns];
  for (int i = 0; i < Rows; ++i) a_rows[i] = args.a + min(first_row + i, args.rows - 1) * k;
  for (int i = 0; i < Columns; ++i) b_starts[i] = min(first_column + i, args.columns - 1) * k;

  F32 sums[Rows][Columns] = {};
  const auto step = [&](int64_t at, int64_t count) __attribute__((always_inline)) {
    F32 weights[Columns];
    TEMPER_UNROLL
    for (int i = 0; i < Columns; ++i) {
      prefetch(b.address(b_starts[i] + Columns * k + at));  // The next tile's.
      weights[i] = b.first(b_starts[i] + at, count);
    }
    TEMPER_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const F32 a = load_first(a_rows[row] + at, count);
      TEMPER_UNROLL
      for (int i = 0; i < Columns; ++i) sums[row][i] = fma(a, weights[i], sums[row][i]);
    }
  };
  int64_t at = 0;
  for (; at + kLanes <= k; at += kLanes) step(at, kLanes);
  if (at < k) step(at, k - at);

  TEMPER_UNROLL
  for (int i = 0; i < Rows * Columns; ++i) {
    const int row = first_row + i / Columns;
    const int column = first_column + i % Columns;
    if (row < args.rows && column < args.columns) {
      args.sums[row * args.sums_stride + column] = sum_lanes(sums[i / Columns][i % Columns]);
    }
  }
}

void dot_products(const DotArgs& args) {
  constexpr int kColumns = 3;  // With four rows, sixteen registers.
  with_reader(args.b, [&](auto reader) {
    for (int column = 0; column < args.columns; column += kColumns) {
      for (int row = 0; row < args.rows; row += 4) {
        if (args.rows - row == 1) {
          dot_tile<1, kColumns>(reader, args, row, column);
        } else {
          dot_tile<4, kColumns>(reader, args, row, column);
        }
      }
    }
  });
}

}  // namespace

constinit const TensorKernels kTensorKernels = {
    .widen = widen,
    .narrow = narrow,
    .sum_scores = sum_scores,
    .reduce_contiguous = reduce_contiguous,
    .reduce_strided = reduce_strided,
    .dot_products = dot_products,
    .low_rank = low_rank,
};

}  // namespace temper::cpu::TEMPER_ISA
