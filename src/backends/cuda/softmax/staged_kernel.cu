// A long row is read once, into the shared memory of a few blocks, which holds two to four times as much of it as
// their registers would. A block owns a slice. Each warp fetches its own span of that with one copy, sums it, and
// walks it again to write, once the blocks have traded their sums: through L2, or as a cluster.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/cluster.cuh"
#include "backends/cuda/softmax/state.cuh"

namespace temper::cuda {
namespace {

template <class T>
struct Span {
  static constexpr int kRun = kVectorElements<T>;
  static constexpr int kStride = kWarpLanes * kRun;

  const T* staged;
  int length;
  int64_t mask_start;

  // Calls use(scores, offset in the span) for each of this lane's runs.
  template <class Use>
  TEMPER_DEVICE_INLINE void for_each_run(const SoftmaxParams& p, Use use) const {
    const auto walk = [&](bool masked) {
#pragma unroll 2
      for (int at = lane_index() * kRun; at < length; at += kStride) {
        float scores[kRun];
        load_floats<T, kRun>(scores, staged, at);
#pragma unroll
        for (float& score : scores) score *= p.scale;
        if (masked) add_mask<kRun>(scores, p, mask_start + at);
        use(scores, at);
      }
    };
    p.mask == nullptr ? walk(false) : walk(true);
  }

  TEMPER_DEVICE_INLINE State measure(const SoftmaxParams& p) const {
    State state;
    for_each_run(p, [&](const float (&scores)[kRun], int) {
      float largest = state.largest;
#pragma unroll
      for (const float score : scores) largest = fmaxf(largest, score);
      state.raise_to(largest);
#pragma unroll
      for (const float score : scores) state.total += flushed_exp(score - largest);
    });
    return state;
  }

  // A probability is 2 to the power of its logarithm in that base, so both forms are one multiply-add.
  TEMPER_DEVICE_INLINE void write(const SoftmaxParams& p, State whole, T* out) const {
    const float unit = p.log ? 1 : kLog2E;
    const float log_total = whole.total == 0 ? 0 : (p.log ? __logf(whole.total) : __log2f(whole.total));
    for_each_run(p, [&](float (&values)[kRun], int at) {
#pragma unroll
      for (float& value : values) {
        value = fmaf(value - whole.largest, unit, -log_total);
        if (!p.log) value = flushed_exp2(value);
      }
      store_floats<T, kRun>(out, at, values);
    });
  }
};

#if TEMPER_HOPPER
// The block must call wait_for_cluster() before it ends, since the others may still be reading its state.
TEMPER_DEVICE_INLINE State merged_in_cluster(State block, int blocks) {
  __shared__ uint64_t published;
  if (threadIdx.x == 0) published = block.bits();
  arrive_in_cluster();
  wait_for_cluster();
  const State all =
      (lane_index() < blocks ? State::from(*in_block(lane_index(), &published)) : State{}).merged_in_warp();
  arrive_in_cluster_relaxed();
  return all;
}
#endif

template <class T>
__global__ void __launch_bounds__(kSoftmaxStagedMaxWarps* kWarpLanes) softmax_staged(const SoftmaxParams p) {
  __shared__ Barrier arrived[kSoftmaxStagedMaxWarps];
  let_next_kernel_start();
  const int warp = warp_index();
  const unsigned row = blockIdx.x / p.slices;
  const int slice = blockIdx.x % p.slices;
  const int span_width = p.slice_width / (p.lanes / kWarpLanes);
  const int64_t column = int64_t{slice} * p.slice_width + warp * span_width;
  const int64_t start = row * p.width + column;
  std::byte* staged = dynamic_shared_memory() + warp * span_width * sizeof(T);
  const Span<T> span{.staged = reinterpret_cast<const T*>(staged),
                     .length = static_cast<int>(min(p.width - column, int64_t{span_width})),
                     .mask_start = p.mask == nullptr ? 0 : row % p.mask_rows * p.width + column};
  if (lane_index() == 0) arrived[warp].init(kWarpCopyArrivals);
  fence_shared_for_async();
  __syncwarp();
  wait_for_inputs();

  if (span.length > 0) {
    const auto* source = static_cast<const std::byte*>(p.x) + start * sizeof(T);
    warp_copy<Reuse::Likely>(staged, source, span.length * sizeof(T), arrived[warp]);
    if (lane_index() == 0 && p.rows_ahead > 0 && row + p.rows_ahead < p.rows)
      prefetch_bytes(source + p.rows_ahead * p.width * sizeof(T), span.length * sizeof(T));
    arrived[warp].wait(0);
  }
  State whole = span.measure(p).template merged_in_block<0>();
  RowExchange exchange(p, row);
  [[maybe_unused]] const bool is_clustered = p.slices > 1 && p.states == nullptr;
  if (p.states != nullptr) {
    exchange.publish(slice, whole);
    whole = exchange.await();
    exchange.depart();
  }
#if TEMPER_HOPPER
  if (is_clustered) whole = merged_in_cluster(whole, p.slices);
#endif
  span.write(p, whole, static_cast<T*>(p.out) + start);
  exchange.clear_if_last();
#if TEMPER_HOPPER
  if (is_clustered) wait_for_cluster();
#endif
}

}  // namespace

Kernel<SoftmaxParams> softmax_staged_kernel(DType dtype) {
  return visit_float(dtype, [](auto type) -> Kernel<SoftmaxParams> { return softmax_staged<decltype(type)>; });
}

}  // namespace temper::cuda
