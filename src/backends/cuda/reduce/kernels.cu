// Where there are too few results to fill the GPU, blocks split each result's elements. They leave partial results,
// and the last to arrive combines those in a fixed order.

#include "backends/cuda/device/crew.cuh"
#include "backends/cuda/device/group.cuh"
#include "backends/cuda/reduce/accumulators.cuh"

namespace temper::cuda {
namespace {

// Calls use(run, j) for j = first, first + step, ... within this block's split, with several loads in flight.
template <class T, int kRun, class Use>
TEMPER_DEVICE_INLINE void walk(const ReduceParams& p, int64_t result, int first, int step, Use use) {
  if (result >= p.results) return;
  const T* x = static_cast<const T*>(p.x) + p.kept.offset(result);
  const int64_t end = min(p.length, (blockIdx.y + 1) * p.split_length);
  int64_t j = blockIdx.y * p.split_length + first;
  const auto walk_with = [&]<int kLoads>(std::integral_constant<int, kLoads>, auto offset) {
    for (; j + (kLoads - 1) * step < end; j += kLoads * step) {
      Run<T, kRun> runs[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) runs[i] = load_run<T, kRun>(x, offset(j + i * step));
#pragma unroll
      for (int i = 0; i < kLoads; ++i) use(runs[i], static_cast<int>(j) + i * step);
    }
    Run<T, kRun> last[kLoads - 1];
#pragma unroll
    for (int i = 0; i < kLoads - 1; ++i) {
      if (j + i * step < end) last[i] = load_run<T, kRun>(x, offset(j + i * step));
    }
#pragma unroll
    for (int i = 0; i < kLoads - 1; ++i) {
      if (j + i * step < end) use(last[i], static_cast<int>(j) + i * step);
    }
  };
  if (p.reduced.rank <= 1) {
    walk_with(std::integral_constant<int, reduce_loads_in_flight(kRun)>{},
              [&](int64_t index) { return index * p.reduced.strides[0]; });
  } else {
    walk_with(std::integral_constant<int, 4>{}, [&](int64_t index) { return p.reduced.offset(index); });
  }
}

// A group owns a result, and its lanes read neighbouring runs of that result's elements.
template <class T, int kRun, class Accumulator>
__global__ void __launch_bounds__(kReduceThreads) reduce_contiguous(const ReduceParams p) {
  constexpr typename Accumulator::Combine kCombine;
  let_next_kernel_start();
  const RowGroup group{p.lanes};
  const int64_t result = group.index();
  const bool is_writer = group.lane() == 0 && result < p.results;
  wait_for_inputs();

  Accumulator own = Accumulator::empty();
  walk<T, kRun>(p, result, group.lane() * kRun, p.lanes * kRun, [&](const Run<T, kRun>& run, int first) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) own.add(p, run[i], first + i);
  });
  own = group.reduce(own, Accumulator::empty(), kCombine);

  if (gridDim.y > 1) {
    if (is_writer) static_cast<Accumulator*>(p.partials)[result * gridDim.y + blockIdx.y] = own;
    if (!whole_block().is_last_to_arrive(p.arrivals + blockIdx.x, gridDim.y)) return;
    own = Accumulator::empty();
    for (int split = group.lane(); split < gridDim.y && result < p.results; split += p.lanes) {
      own = kCombine(own, load_partial<Accumulator>(p, result * gridDim.y + split));
    }
    own = group.reduce(own, Accumulator::empty(), kCombine);
  }
  if (is_writer) own.template store<T>(p, result);
}

// Combines the accumulators of threads that are a multiple of `lanes` apart. Thread i gets the block's result i.
template <int kRun, class Accumulator>
TEMPER_DEVICE_INLINE Accumulator combine_columns(Accumulator (&own)[kRun], int lanes) {
  constexpr typename Accumulator::Combine kCombine;
  __shared__ Accumulator of_warp[kReduceThreads / kWarpLanes][kWarpLanes * kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    for (int distance = lanes; distance < kWarpLanes; distance *= 2)
      own[i] = kCombine(own[i], shuffle_xor(own[i], distance));
    of_warp[threadIdx.x / kWarpLanes][lane_index() * kRun + i] = own[i];
  }
  __syncthreads();
  Accumulator all = Accumulator::empty();
  if (threadIdx.x >= lanes * kRun) return all;
#pragma unroll
  for (const auto& warp : of_warp) all = kCombine(all, warp[threadIdx.x]);
  return all;
}

// A block owns `lanes` runs of neighbouring results. Its threads stand `lanes` abreast, each rank on another element.
template <class T, int kRun, class Accumulator>
__global__ void __launch_bounds__(kReduceThreads) reduce_strided(const ReduceParams p) {
  constexpr typename Accumulator::Combine kCombine;
  let_next_kernel_start();
  const int rank = threadIdx.x / p.lanes;
  const int ranks = kReduceThreads / p.lanes;
  const int64_t tile_start = int64_t{blockIdx.x} * p.lanes * kRun;
  const int64_t first = tile_start + threadIdx.x % p.lanes * kRun;
  const int64_t written = tile_start + threadIdx.x;
  const bool is_writer = threadIdx.x < p.lanes * kRun && written < p.results;
  wait_for_inputs();

  Accumulator own[kRun];
#pragma unroll
  for (Accumulator& one : own) one = Accumulator::empty();
  walk<T, kRun>(p, first, rank, ranks, [&](const Run<T, kRun>& run, int index) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) own[i].add(p, run[i], index);
  });
  Accumulator all = combine_columns(own, p.lanes);

  if (gridDim.y > 1) {
    if (is_writer) static_cast<Accumulator*>(p.partials)[blockIdx.y * p.results + written] = all;
    if (!whole_block().is_last_to_arrive(p.arrivals + blockIdx.x, gridDim.y)) return;
#pragma unroll
    for (Accumulator& one : own) one = Accumulator::empty();
    for (int split = rank; split < gridDim.y && first < p.results; split += ranks) {
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        own[i] = kCombine(own[i], load_partial<Accumulator>(p, split * p.results + first + i));
    }
    all = combine_columns(own, p.lanes);
  }
  if (is_writer) all.template store<T>(p, written);
}

template <class T, int kRun>
Kernel<ReduceParams> pick(const ReduceVariant& variant) {
  if (variant.contiguous)
    return variant.sums ? reduce_contiguous<T, kRun, Total> : reduce_contiguous<T, kRun, Greatest>;
  return variant.sums ? reduce_strided<T, kRun, Total> : reduce_strided<T, kRun, Greatest>;
}

}  // namespace

Kernel<ReduceParams> reduce_kernel(const ReduceVariant& variant) {
  return visit_float(variant.dtype, [&](auto type) {
    using T = decltype(type);
    return variant.vectorized ? pick<T, kVectorElements<T>>(variant) : pick<T, 1>(variant);
  });
}

}  // namespace temper::cuda
