// Merges the splits of a long context. A block owns some columns of one query, and its threads take several groups of
// splits at once.

#include "backends/cuda/attention/merge.cuh"

namespace temper::cuda {
namespace {

__global__ void __launch_bounds__(kMergeThreads) merge_splits(const __grid_constant__ MergeParams params) {
  __shared__ Partial of_group[kMergeThreads];
  const AttentionParams& p = params.split.attention;
  let_next_kernel_start();
  const QuerySet set(p, blockIdx.z, blockIdx.x % p.keys.kv_heads);
  const int query = blockIdx.x / p.keys.kv_heads;
  if (query >= set.count) return leave_idle();

  const int first_split = params.split.rule.split_of(set.first_page(query, p.window));
  const int end_split = params.split.rule.split_of(set.end_page(query) - 1) + 1;
  const int pieces = params.pieces;
  const int groups_at_once = blockDim.x / pieces;
  const int column = 4 * (blockIdx.y * pieces + threadIdx.x % pieces);
  const Piece piece(params.split, set, query, min(column, p.values.head_size - 4));
  wait_for_inputs();

  Partial whole = empty_partial();
#pragma unroll 1
  for (int group = first_split / kGroupSplits; group * kGroupSplits < end_split; group += groups_at_once) {
    const int own_start = (group + threadIdx.x / pieces) * kGroupSplits;
    const int first = max(own_start, first_split);
    __syncthreads();
    of_group[threadIdx.x] = piece.merge_splits(first, min(own_start + kGroupSplits, end_split) - first);
    __syncthreads();
    if (threadIdx.x >= pieces) continue;
    const Partial* own = of_group + threadIdx.x;
    whole = merge<4>(
        groups_at_once, [&](int i) { return own[i * pieces].stats; }, [&](int i) { return own[i * pieces].values; },
        whole);
  }
  if (threadIdx.x < pieces && column < p.values.head_size) piece.finish(whole);
}

}  // namespace

Kernel<MergeParams> merge_splits_kernel() { return merge_splits; }

}  // namespace temper::cuda
