#include "backends/cpu/ops/copies.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/ops/kv_cache.h"
#include "backends/cpu/tensor_kernels.h"
#include "core/math.h"

namespace temper::cpu {
namespace {

constexpr int64_t kTaskElements = 16384;
constexpr int64_t kTransposedRun = 128;  // A tile's lines of the source stay in the cache from one run to the next.

// Elements at even steps.
struct Run {
  std::byte* start;
  DType dtype;
  int64_t stride;
};

template <int kBytes>
void move_elements(const Run& source, const Run& target, int64_t count) {
  const auto [from, to] = std::pair(source, target);  // Copies, which no store can change.
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to.start + i * to.stride * kBytes, from.start + i * from.stride * kBytes, kBytes);
  }
}

// Between runs of one type.
void move(const Run& source, const Run& target, int64_t count) {
  const int bytes = source.dtype == DType::F16 || source.dtype == DType::BF16 ? 2 : 4;
  if (source.stride == 1 && target.stride == 1) {
    std::memcpy(target.start, source.start, count * bytes);
  } else {
    bytes == 2 ? move_elements<2>(source, target, count) : move_elements<4>(source, target, count);
  }
}

int64_t run_bytes(int64_t count) { return round_up(count, 64) * int64_t{sizeof(float)}; }

// Takes twice run_bytes() of workspace.
void convert(const TensorKernels& kernels, const Run& source, const Run& target, int64_t count, std::byte* workspace) {
  if (source.dtype == target.dtype) return move(source, target, count);
  auto* floats = reinterpret_cast<float*>(workspace + run_bytes(count));
  if (source.stride != 1) move(source, {workspace, source.dtype, 1}, count);
  kernels.widen({source.stride == 1 ? source.start : workspace, source.dtype}, count, floats);
  kernels.narrow(floats, count, 1, 0, target.dtype, target.stride == 1 ? target.start : workspace);
  if (target.stride != 1) move({workspace, target.dtype, 1}, target, count);
}

// A task fills one head's part of one page.
void record_pages(Builder& builder, const Argument& given, Ref<std::byte> start, const Value& half, bool as_panels) {
  const CacheHalf cache(builder, half);
  const PanelLayout panels(cache.dtype, cache.dim, builder.kernels().lanes);
  const int64_t kv_heads = half.shape[1];
  const int64_t pages = half.shape[0] / given.shape[0];  // Of a sequence.
  const int64_t element_bytes = size_bytes(given.dtype, 1);
  const auto fill = [=, &kernels = *builder.kernels().tensors](int64_t task, std::byte* workspace) {
    const int64_t page = task / kv_heads;
    const auto head = static_cast<int>(task % kv_heads);
    const int64_t first = page % pages * kPageTokens;
    for (int64_t cell = 0; cell < std::min<int64_t>(kPageTokens, given.shape[2] - first); ++cell) {
      const int64_t offset =
          page / pages * given.strides[0] + head * given.strides[1] + (first + cell) * given.strides[2];
      std::byte* row = as_panels ? workspace : cache.part(page, head) + cell * cache.row_bytes;
      convert(kernels, {start.at(offset * element_bytes), given.dtype, given.strides[3]}, {row, cache.dtype, 1},
              cache.dim, workspace + run_bytes(cache.dim));
      if (as_panels) panels.put_row(row, cell, cache.part(page, head));
    }
  };
  builder.add_stage(half.shape[0] * kv_heads, 3 * run_bytes(cache.dim), fill);
}

}  // namespace

// A task takes a tile: some runs along the first axis, which are neighbours along the second.
void record_copy(Builder& builder, const CopyLayout& layout, const CopyEnd& source, const CopyEnd& target) {
  const CopyLayout::Axis along = layout.axes[0];
  const CopyLayout::Axis across = layout.axes[1];
  const int64_t length = std::min(along.extent, layout.transposes ? kTransposedRun : kTaskElements);
  const int64_t runs = kTaskElements / length;
  const int64_t source_bytes = size_bytes(source.dtype, 1);
  const int64_t target_bytes = size_bytes(target.dtype, 1);
  const auto copy = [=, &kernels = *builder.kernels().tensors](int64_t task, std::byte* workspace) {
    int64_t from = 0;
    int64_t to = 0;
    const auto take = [&](const CopyLayout::Axis& axis, int64_t step) {
      const int64_t steps = ceil_div(axis.extent, step);
      const int64_t first = std::exchange(task, task / steps) % steps * step;
      from += first * axis.source_stride;
      to += first * axis.target_stride;
      return std::min(step, axis.extent - first);
    };
    const int64_t count = take(along, length);
    const int64_t own_runs = take(across, runs);
    for (int axis = 2; axis < layout.rank; ++axis) take(layout.axes[axis], 1);
    for (int64_t run = 0; run < own_runs; ++run, from += across.source_stride, to += across.target_stride) {
      convert(kernels, {source.start.at(from * source_bytes), source.dtype, along.source_stride},
              {target.start.at(to * target_bytes), target.dtype, along.target_stride}, count, workspace);
    }
  };
  builder.add_stage(ceil_div(along.extent, length) * ceil_div(across.extent, runs) * layout.count_from(2),
                    2 * run_bytes(length), copy);
}

void record_paging(Builder& builder, const Call::Paging& paging, Ref<std::byte> keys, Ref<std::byte> values) {
  const KvCache& cache = paging.cache;
  require_supported(cache);
  record_pages(builder, paging.keys, keys, cache.keys, !cache.is_latent());
  if (!cache.is_latent()) record_pages(builder, paging.values, values, cache.values, false);
}

}  // namespace temper::cpu
