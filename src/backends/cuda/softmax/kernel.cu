// A row is read once, into registers. A group of threads owns a slice of it, and lane l of the group holds its runs
// l, l + lanes, and so on. Short rows share a warp; a long row spreads over many blocks, which trade their sums
// through L2 while they keep their slices.

#include <cfloat>

#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/device/group.cuh"
#include "backends/cuda/softmax/params.h"

namespace temper::cuda {
namespace {

// The online softmax of some scores. `largest` is finite even if all are masked, so no step takes infinity from itself.
struct State {
  float largest;
  float total;  // Of exp(score - largest).

  static TEMPER_DEVICE_INLINE State empty() { return {-FLT_MAX, 0}; }

  // Never zero: where `largest` is 0, `total` is at least 1.
  TEMPER_DEVICE_INLINE uint64_t bits() const {
    return uint64_t{__float_as_uint(largest)} << 32 | __float_as_uint(total);
  }
  static TEMPER_DEVICE_INLINE State from(uint64_t bits) { return {__uint_as_float(bits >> 32), __uint_as_float(bits)}; }
};

struct Merge {
  TEMPER_DEVICE_INLINE State operator()(State a, State b) const {
    const float largest = fmaxf(a.largest, b.largest);
    return {largest, a.total * __expf(a.largest - largest) + b.total * __expf(b.largest - largest)};
  }
};

// A state is one word, so it needs no fence: it is its own flag.
TEMPER_DEVICE_INLINE State await_row(const volatile uint64_t* states, int slices) {
  State merged = State::empty();
  for (int slice = threadIdx.x; slice < slices; slice += blockDim.x) {
    uint64_t bits = 0;
    while (bits == 0) bits = states[slice];
    merged = Merge{}(merged, State::from(bits));
  }
  return block_reduce(merged, State::empty(), Merge{});
}

template <class T, int kRun, int kHeld>
struct Slice {
  static constexpr int kRuns = kHeld / kRun;

  int64_t column;  // Of this thread's first run.
  int stride;
  int room;  // Elements from `column` to the row's end, or as many as matter.
  float values[kHeld];

  // Calls use(values, offset from `column`) for each run that lies within the row.
  template <class Use>
  TEMPER_DEVICE_INLINE void for_each_run(Use use) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run * stride < room) use(values + run * kRun, run * stride);
    }
  }

  TEMPER_DEVICE_INLINE void load(const SoftmaxParams& p, int64_t row, int64_t mask_row) {
    const T* x = static_cast<const T*>(p.x) + row * p.width + column;
    Run<T, kRun> runs[kRuns] = {};  // All loads are in flight before the first is converted.
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      if (run * stride < room) runs[run] = load_run<T, kRun>(x, run * stride);
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      values[i] = i / kRun * stride < room ? runs[i / kRun][i % kRun] * p.scale : -kInfinity;
    if (p.mask == nullptr) return;
    const int64_t mask_start = mask_row * p.width + column;
    visit_float(p.mask_dtype, [&](auto type) {
      for_each_run([&](float* scores, int at) {
        const auto mask = load_run<decltype(type), kRun>(p.mask, mask_start + at);
#pragma unroll
        for (int i = 0; i < kRun; ++i) scores[i] += mask[i];
      });
    });
  }

  // Leaves exp(score - largest) in place of each score, unless logarithms are wanted.
  TEMPER_DEVICE_INLINE State exponentiate(bool log) {
    State state = State::empty();
#pragma unroll
    for (const float score : values) state.largest = fmaxf(state.largest, score);
#pragma unroll
    for (float& value : values) {
      const float weight = __expf(value - state.largest);
      state.total += weight;
      value = log ? value : weight;
    }
    return state;
  }

  TEMPER_DEVICE_INLINE void store(const SoftmaxParams& p, int64_t row, State own, State whole) {
    const bool masked = whole.total == 0;
    const float shift = p.log ? whole.largest : 0;
    const float factor = p.log ? 1 : (masked ? 0 : __fdividef(__expf(own.largest - whole.largest), whole.total));
    const float addend = p.log && !masked ? -__logf(whole.total) : 0;
    T* out = static_cast<T*>(p.out) + row * p.width + column;
    for_each_run([&](float* results, int at) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) results[i] = fmaf(results[i] - shift, factor, addend);
      store_floats<T, kRun>(out, at, results);
    });
  }
};

template <class T, int kRun, int kHeld>
__global__ void __launch_bounds__(1024) softmax(const SoftmaxParams p) {
  let_next_kernel_start();
  const Group group{p.lanes};
  const bool is_split = p.slices > 1;
  const int64_t row = is_split ? blockIdx.x / p.slices : group.index();
  const int slice_index = is_split ? blockIdx.x % p.slices : 0;
  Slice<T, kRun, kHeld> slice;
  slice.column = int64_t{slice_index} * p.lanes * kHeld + group.lane() * kRun;
  slice.stride = p.lanes * kRun;
  slice.room = row < p.rows ? static_cast<int>(min(p.width - slice.column, int64_t{1} << 30)) : 0;
  // Before the loads: a 64-bit division is a call, which would spill the registers that they fill.
  const int64_t mask_row = p.mask == nullptr ? 0 : row % p.mask_rows;
  wait_for_inputs();

  slice.load(p, row, mask_row);
  const State own = slice.exponentiate(p.log);
  State whole = group.reduce(own, State::empty(), Merge{});
  volatile uint64_t* states = p.states + row * p.slices;
  unsigned departed = 0;
  if (is_split) {
    if (p.phase != SoftmaxPhase::Write && threadIdx.x == 0) states[slice_index] = whole.bits();
    if (p.phase == SoftmaxPhase::Measure) return;
    whole = await_row(states, p.slices);
    if (p.phase == SoftmaxPhase::Whole && threadIdx.x == 0) departed = atomicInc(p.departures + row, p.slices - 1) + 1;
  }
  slice.store(p, row, own, whole);
  if (departed != p.slices) return;
  for (int i = 0; i < p.slices; ++i) states[i] = 0;  // Every block of the row has read them.
}

}  // namespace

Kernel<SoftmaxParams> softmax_kernel(DType dtype, int held, bool vectorized) {
  return visit_float(dtype, [&](auto type) -> Kernel<SoftmaxParams> {
    using T = decltype(type);
    constexpr int kRun = kVectorElements<T>;
    if (!vectorized) return softmax<T, 1, 16>;
    if (held == 8) return softmax<T, kRun, 8>;
    return held == 16 ? softmax<T, kRun, 16> : softmax<T, kRun, 32>;
  });
}

}  // namespace temper::cuda
