#pragma once

// Attention for a few queries a sequence, where the time goes into reading the cache.
//
// A block owns one split of one KV head's pages, for one or more tiles of queries: all of the group's heads and all
// drafted rows, so that the cache is read once. Slabs come to shared memory as they are stored, and are decoded in
// registers. Four warps share a tile, each with a softmax of its own over one quarter of every page. They merge in
// order, and so do the splits.
//
// Without wgmma, prompts run here too: with one split, and one warp to a tile.

#include "backends/cuda/attention/folded_rope.cuh"
#include "backends/cuda/attention/query_tile.cuh"

namespace temper::cuda {

template <DType kCacheType, int kKeys, int kValues, int kTileQueries>
struct VectorShape {
  static constexpr DType kType = kCacheType;
  static constexpr int kKeySize = kKeys;
  static constexpr int kValueSize = kValues;
  static constexpr int kQueries = kTileQueries;
  using Queries = QueryPlanes<kQueries, kKeySize>;
};

template <class Shape>
__global__ void __maxnreg__(vector_registers(Shape::kType, Shape::kValueSize, Shape::kQueries))
    vector_attention(const __grid_constant__ VectorParams params) {
  constexpr int kQueries = Shape::kQueries;
  constexpr int kResultFloats = vector_result_floats(Shape::kValueSize);
  const AttentionParams& p = params.split.attention;
  const int tile_count = blockDim.x / kWarpLanes / params.key_warps;
  const Walk walk(params.split, tile_count * kQueries);
  if (walk.is_idle()) return leave_idle();

  auto* tiles = reinterpret_cast<typename Shape::Queries*>(dynamic_shared_memory());
  PageStream stream(params.split, walk,
                    dynamic_shared_memory() + vector_ring_offset(tile_count * kQueries, Shape::kKeySize));
  const int warp = warp_index();
  const int own_tile = warp / params.key_warps;
  const int own_keys = kSlabPositions / params.key_warps;
  const int own_first = warp % params.key_warps * own_keys;
  const int own_end = own_tile * kQueries < walk.query_count ? own_first + own_keys : 0;
  QueryTile<Shape> tile(walk.set, walk.first_query + own_tile * kQueries, tiles[own_tile]);
  if (params.rope.heads > 0) {
    let_next_kernel_start();
    FoldedRope<Shape>(params, walk, tile_count).run(stream);
  } else {
    stream.prefetch();
    wait_for_inputs();
    let_next_kernel_start();  // No sooner, or the blocks of many short launches pile up on the idle multiprocessors.
    stage_queries(tiles, p, walk.set, walk.first_query, tile_count * kQueries, [&] { stream.start(); });
  }
  __syncthreads();

#pragma unroll 1
  for (int start = walk.first_page * kSlabPositions; start < walk.end_page * kSlabPositions; start += kSlabPositions) {
    const std::byte* stage = stream.front();
    const int end = min(own_end, tile.latest() + 1 - start);
#pragma unroll 1
    for (int key = own_first; key < end; key += kStepKeys) tile.attend(params.split, stage, start, key);
    stream.pop();
  }

  auto* results = reinterpret_cast<float*>(dynamic_shared_memory());  // [warp][query]
  tile.hand_on(results + warp * kQueries * kResultFloats);
  wait_for_inputs();  // If the inputs were posts, this is the first time. By now it costs nothing.
  __syncthreads();
  walk.finish<Shape::kValueSize, 1>(params.split, [&](unsigned query, int column) {
    const float* first = results + (query / kQueries * params.key_warps * kQueries + query % kQueries) * kResultFloats;
    const auto of_warp = [&](int i) { return first + i * kQueries * kResultFloats; };
    return merge<4>(
        params.key_warps, [&](int i) { return *reinterpret_cast<const float2*>(of_warp(i) + Shape::kValueSize); },
        [&](int i) { return *reinterpret_cast<const float4*>(of_warp(i) + column); });
  });
}

template <DType kType>
Kernel<VectorParams> vector_attention_kernel(HeadSizes padded, int tile_queries) {
  return for_sizes(padded, [&](auto key, auto value) -> Kernel<VectorParams> {
    if constexpr (kType == kAnyCacheType || key() == value()) {
      if constexpr (widest_tile(kType, value()) == 32) {
        if (tile_queries == 32) return vector_attention<VectorShape<kType, key(), value(), 32>>;
      }
      return tile_queries == 8 ? vector_attention<VectorShape<kType, key(), value(), 8>>
                               : vector_attention<VectorShape<kType, key(), value(), 16>>;
    } else {
      return nullptr;
    }
  });
}

}  // namespace temper::cuda
