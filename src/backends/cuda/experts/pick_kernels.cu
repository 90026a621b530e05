// Before and after a grouped product: sorting the picks by expert, and adding up each row's results.

#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/experts/params.h"

namespace temper::cuda {
namespace {

// The sum of the values of the threads before this one. The whole block calls this, once.
TEMPER_DEVICE_INLINE uint64_t sum_before(uint64_t value) {
  __shared__ uint64_t of_warp[kWarpLanes];
  const auto sum_in_warp = [](uint64_t sum) {
#pragma unroll
    for (int distance = 1; distance < kWarpLanes; distance *= 2) {
      const uint64_t other = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane_index() >= distance) sum += other;
    }
    return sum;
  };
  const int warp = warp_index();
  const uint64_t inclusive = sum_in_warp(value);
  if (lane_index() == kWarpLanes - 1) of_warp[warp] = inclusive;
  __syncthreads();
  const uint64_t warps_before = sum_in_warp(of_warp[lane_index()]) - of_warp[lane_index()];
  return __shfl_sync(kAllLanes, warps_before, warp) + inclusive - value;
}

// A counting sort, in which a thread owns an expert. Every block counts all of the picks, which is cheap, and places
// only those of every gridDim-th expert. Their order within an expert varies from run to run, and changes no result.
__global__ void __launch_bounds__(kSortThreads) sort_picks(const __grid_constant__ SortParams p) {
  __shared__ int cursors[kSortThreads];
  let_next_kernel_start();
  cursors[threadIdx.x] = 0;
  __syncthreads();
  wait_for_inputs();
  const auto for_each_pick = [&](auto visit) {
    constexpr int kInFlight = 8;
#pragma unroll 1
    for (int first = threadIdx.x; first < p.count; first += kInFlight * kSortThreads) {
      int experts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        experts[i] = first + i * kSortThreads < p.count ? p.picks[first + i * kSortThreads] : -1;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (experts[i] >= 0) visit(first + i * kSortThreads, experts[i]);
      }
    }
  };
  const auto is_own = [](unsigned expert) { return (expert & (gridDim.x - 1)) == blockIdx.x; };

  for_each_pick([&](int /*pick*/, int expert) { atomicAdd(&cursors[expert], 1); });
  __syncthreads();
  const int expert = threadIdx.x;
  const int count = cursors[expert];
  const int groups = (count + p.group_picks - 1) / p.group_picks;
  const uint64_t before = sum_before(uint64_t(groups) << 32 | count);
  const auto first_pick = static_cast<int>(before);
  const auto first_group = static_cast<int>(before >> 32);
  cursors[expert] = first_pick;
  if (is_own(expert)) {
    for (int i = 0; i < groups; ++i) {
      const int done = i * p.group_picks;
      p.grouping.groups[first_group + i] = {expert, first_pick + done, min(count - done, p.group_picks)};
    }
    if (expert == kSortThreads - 1) *p.grouping.group_count = first_group + groups;
  }
  __syncthreads();
  for_each_pick([&](int pick, int its_expert) {
    if (is_own(its_expert)) p.grouping.order[atomicAdd(&cursors[its_expert], 1)] = pick;
  });
}

// A thread owns four outputs of a row.
template <class Load>
TEMPER_DEVICE_INLINE void mix(const MixParams& p, int64_t row, int column, Load load) {
  const Mixing& mixing = p.mixing;
  const int64_t place = row * mixing.outputs + column;
  const float4 residual =
      mixing.residual == nullptr ? float4{} : *reinterpret_cast<const float4*>(mixing.residual + place);
  float4 sum{};
#pragma unroll 4
  for (int slot = 0; slot < mixing.used; ++slot) {
    const float weight = mixing.weights[row * mixing.used + slot] * p.term_scale;
    const float4 term = load(row * mixing.used + slot);
    sum = {sum.x + weight * term.x, sum.y + weight * term.y, sum.z + weight * term.z, sum.w + weight * term.w};
  }
  *reinterpret_cast<float4*>(mixing.out + place) = {sum.x + residual.x, sum.y + residual.y, sum.z + residual.z,
                                                    sum.w + residual.w};
}

__global__ void __launch_bounds__(kMixThreads) mix_picks(const __grid_constant__ MixParams p) {
  let_next_kernel_start();
  wait_for_inputs();
  const int column = 4 * (blockIdx.y * kMixThreads + threadIdx.x);
  if (column >= p.mixing.outputs) return;
  if (!p.terms.is_half) {
    return mix(p, blockIdx.x, column,
               [&](int64_t pick) { return *reinterpret_cast<const float4*>(element<float>(p.terms, pick, column)); });
  }
  mix(p, blockIdx.x, column, [&](int64_t pick) {
    const uint2 bits = *reinterpret_cast<const uint2*>(element<half>(p.terms, pick, column));
    const float2 low = __half22float2(as_halves(bits.x));
    const float2 high = __half22float2(as_halves(bits.y));
    return float4{low.x, low.y, high.x, high.y};
  });
}

}  // namespace

Kernel<SortParams> sort_kernel() { return sort_picks; }
Kernel<MixParams> mix_kernel() { return mix_picks; }

}  // namespace temper::cuda
