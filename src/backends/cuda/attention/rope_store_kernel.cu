// A block works out one row's angles once. Its warps then take that row's heads in turn: queries, keys, then values.

#include "backends/cuda/attention/rope.cuh"

namespace temper::cuda {
namespace {

template <DType kType, int kSize>
__global__ void __launch_bounds__(kRopeWarps* kWarpLanes) rope_store(const __grid_constant__ RopeStoreParams p) {
  __shared__ float2 turns[kSize / 2];
  let_next_kernel_start();
  const int row = blockIdx.x;
  const int slot = p.slots[row];
  const RowRope<kSize> rope(p, row, turns);
  wait_for_inputs();

  const int kv_heads = p.key_slabs.kv_heads;
  const int size = p.key_slabs.head_size;
  const int tasks = p.heads + (slot < 0 ? 0 : 2 * kv_heads);
  for (int task = blockIdx.y * kRopeWarps + warp_index(); task < tasks; task += gridDim.y * kRopeWarps) {
    const HeadKind kind = task < p.heads              ? HeadKind::Query
                          : task < p.heads + kv_heads ? HeadKind::Key
                                                      : HeadKind::Value;
    const int head = task - (kind == HeadKind::Query ? 0 : p.heads) - (kind == HeadKind::Value ? kv_heads : 0);
    const HeadSource source(p, kind, head);
    const auto load_as = [&](const auto* own) {
      return rope.load_head(kind,
                            [&](int i) { return i < slabs_for(p, kind).head_size ? static_cast<float>(own[i]) : 0; });
    };
    typename RowRope<kSize>::Head loaded[] = {source.matrix.is_half
                                                  ? load_as(element<half>(source.matrix, row, source.column))
                                                  : load_as(element<float>(source.matrix, row, source.column))};
    rope.turn(kind, loaded);
    if (kind != HeadKind::Query) {
      rope.template store_head<kType>(kind, head, slot, loaded[0].elements);
      continue;
    }
#pragma unroll
    for (int block = 0; block < kSize / kBlockElements; ++block) {
      const int i = kBlockElements * block + lane_index();
      if (i < size) store(p.out, row, head * size + i, loaded[0].elements[block]);
    }
  }
}

}  // namespace

Kernel<RopeStoreParams> rope_store_kernel(DType kernel_type, HeadSizes padded) {
  return for_kernel_type(kernel_type, [&](auto type) {
    return for_sizes(padded, [](auto key, auto /*value*/) { return &rope_store<decltype(type)::value, key()>; });
  });
}

}  // namespace temper::cuda
