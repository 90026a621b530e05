// A row is read once, into registers. A group of threads owns a slice of it, and lane l of the group holds its runs
// l, l + lanes, and so on. Short rows share a warp; a long row spreads over many blocks, which trade their sums
// through L2 while they keep their slices.

#include "backends/cuda/softmax/state.cuh"

namespace temper::cuda {
namespace {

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
      values[i] = fmaf(runs[i / kRun][i % kRun], p.scale, i / kRun * stride < room ? 0 : -kInfinity);
    if (p.mask == nullptr) return;
    const int64_t mask_start = mask_row * p.width + column;
    for_each_run([&](float* scores, int at) { add_mask<kRun>(scores, p, mask_start + at); });
  }

  // Leaves exp(score - largest) in place of each score, unless logarithms are wanted.
  TEMPER_DEVICE_INLINE State exponentiate(bool log) {
    State state;
#pragma unroll
    for (const float score : values) state.largest = fmaxf(state.largest, score);
    if (log) {
#pragma unroll
      for (const float score : values) state.total += flushed_exp(score - state.largest);
    } else {
#pragma unroll
      for (float& value : values) state.total += value = flushed_exp(value - state.largest);
    }
    return state;
  }

  TEMPER_DEVICE_INLINE void store(const SoftmaxParams& p, int64_t row, State own, State whole) {
    const bool masked = whole.total == 0;
    if (p.log) {
      const float log_total = masked ? 0 : __logf(whole.total);
#pragma unroll
      for (float& value : values) value = value - whole.largest - log_total;
    } else {
      const float factor = masked ? 0 : __fdividef(flushed_exp(own.largest - whole.largest), whole.total);
#pragma unroll
      for (float& value : values) value *= factor;
    }
    T* out = static_cast<T*>(p.out) + row * p.width + column;
    for_each_run([&](const float* results, int at) { store_floats<T, kRun>(out, at, results); });
  }
};

template <class T, int kRun, int kHeld>
__global__ void __launch_bounds__(1024) softmax_in_registers(const SoftmaxParams p) {
  let_next_kernel_start();
  const RowGroup group{p.lanes};
  const bool is_split = p.slices > 1;
  const int64_t row = is_split ? blockIdx.x / p.slices : group.index();
  const int slice_index = is_split ? blockIdx.x % p.slices : 0;
  Slice<T, kRun, kHeld> slice;
  slice.column = int64_t{slice_index} * p.slice_width + group.lane() * kRun;
  slice.stride = p.lanes * kRun;
  slice.room = row < p.rows ? static_cast<int>(min(p.width - slice.column, int64_t{1} << 30)) : 0;
  // Before the loads: a 64-bit division is a call, which would spill the registers that they fill.
  const int64_t mask_row = p.mask == nullptr ? 0 : row % p.mask_rows;
  wait_for_inputs();

  slice.load(p, row, mask_row);
  const State own = slice.exponentiate(p.log);
  State whole = p.lanes > kWarpLanes ? own.merged_in_block<0>() : own.merged_in_warp(p.lanes);
  RowExchange exchange(p, row);
  if (is_split) {
    if (p.phase != SoftmaxPhase::Write) exchange.publish(slice_index, whole);
    if (p.phase == SoftmaxPhase::Measure) return;
    whole = exchange.await();
    if (p.phase == SoftmaxPhase::Whole) exchange.depart();
  }
  slice.store(p, row, own, whole);
  exchange.clear_if_last();
}

}  // namespace

Kernel<SoftmaxParams> softmax_register_kernel(DType dtype, int held, bool vectorized) {
  return visit_float(dtype, [&](auto type) -> Kernel<SoftmaxParams> {
    using T = decltype(type);
    constexpr int kRun = kVectorElements<T>;
    if (!vectorized) return held == 4 ? softmax_in_registers<T, 1, 4> : softmax_in_registers<T, 1, 16>;
    if (held == 8) return softmax_in_registers<T, kRun, 8>;
    return held == 16 ? softmax_in_registers<T, kRun, 16> : softmax_in_registers<T, kRun, 32>;
  });
}

}  // namespace temper::cuda
