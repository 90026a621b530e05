#include "backends/cuda/direct/copies.h"

#include <algorithm>

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/direct/params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

DType moved_as(DType dtype) { return dtype == DType::I32 ? DType::F32 : dtype; }

DType held_dtype(const Builder& builder, const Value& scratch) {
  return builder.storage().is_half(scratch) ? DType::F16 : moved_as(scratch.dtype);
}

bool moves_whole_runs(const CopyLayout& layout) {
  const CopyLayout::Axis& first = layout.axes[0];
  return first.extent % kStridedRun == 0 && first.source_stride == 1 && first.target_stride == 1 &&
         std::all_of(layout.axes + 1, layout.axes + layout.rank, [](const CopyLayout::Axis& axis) {
           return axis.source_stride % kStridedRun == 0 && axis.target_stride % kStridedRun == 0;
         });
}

// The end of `params` that is null stands for the argument.
ArgumentLaunch copy_launch(const Argument& argument, StridedCopyParams params) {
  const CopyLayout& layout = params.layout;
  const bool vectorized = argument.is_aligned && moves_whole_runs(layout);
  params.count = layout.count_from(0) / (vectorized ? kStridedRun : 1);
  const int64_t tiles = ceil_div(layout.axes[0].extent, kTransposedTile) *
                        ceil_div(layout.axes[1].extent, kTransposedTile) * layout.count_from(2);
  const Grid grid{.blocks = blocks(layout.transposes ? tiles : ceil_div(params.count, kStridedThreads)),
                  .threads = kStridedThreads,
                  .keeps_l1 = true};
  const auto kernel = layout.transposes ? transposing_copy_kernel() : strided_copy_kernel(vectorized);
  return [=, index = argument.index](const Gpu& gpu, std::span<std::byte* const> addresses) {
    StridedCopyParams run = params;
    if (run.source == nullptr) run.source = addresses[index];
    if (run.target == nullptr) run.target = addresses[index];
    launch(gpu, kernel, grid, run, Start::Early);
  };
}

PagingParams::Half half_of(const Argument& given, const Slabs& slabs) {
  PagingParams::Half half{.dtype = given.dtype, .vectorized = given.is_aligned, .slabs = slabs};
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t stride = half.strides[axis] = given.shape[axis] > 1 ? given.strides[axis] : 0;
    if (axis < 3 ? stride % kStridedRun != 0 : stride != 1) half.vectorized = false;
  }
  return half;
}

}  // namespace

ArgumentLaunch copy_in(Builder& builder, const Call::Copy& copy) {
  return copy_launch(copy.argument, {.target = builder.address(copy.scratch),
                                     .source_dtype = moved_as(copy.argument.dtype),
                                     .target_dtype = held_dtype(builder, copy.scratch),
                                     .layout = copy.layout});
}

ArgumentLaunch copy_out(Builder& builder, const Call::Copy& copy) {
  return copy_launch(copy.argument, {.source = builder.address(copy.scratch),
                                     .source_dtype = held_dtype(builder, copy.scratch),
                                     .target_dtype = moved_as(copy.argument.dtype),
                                     .layout = copy.layout});
}

ArgumentLaunch page_in(Builder& builder, const Call::Paging& paging) {
  const KvCache& cache = paging.cache;
  TEMPER_ASSERT(cache.keys.dtype == DType::F16 && cache.values.dtype == DType::F16);
  const bool latent = cache.is_latent();
  const PagingParams params{
      .halves = {half_of(paging.keys, latent ? latent_slabs(builder, cache) : slabs_of(builder, cache.keys)),
                 latent ? PagingParams::Half{} : half_of(paging.values, slabs_of(builder, cache.values))},
      .positions = static_cast<int>(paging.keys.shape[2]),
      .pages = static_cast<int>(cache.pages() / paging.keys.shape[0])};
  const Grid grid{
      .blocks = blocks(cache.pages() * cache.kv_heads(), latent ? 1 : 2), .threads = kStridedThreads, .keeps_l1 = true};
  return [=, keys = paging.keys.index, values = paging.values.index](const Gpu& gpu,
                                                                     std::span<std::byte* const> addresses) {
    PagingParams run = params;
    run.halves[0].source = addresses[keys];
    run.halves[1].source = addresses[values];
    launch(gpu, paging_kernel(), grid, run, Start::Early);
  };
}

}  // namespace temper::cuda
