#include "engine/kv_pool.h"

#include <algorithm>

#include "core/math.h"

namespace temper {
namespace {

// Committing is a system call for every plane, so it is done for 1,024 tokens at a time.
constexpr int64_t kCommitPages = 16;

int64_t plane_page_bytes(DType dtype, int heads, int dim) {
  require(dim % info(dtype).block_elements == 0,
          "a {} cache needs a head size that is a multiple of {}; this model's is {}", name_of(dtype),
          info(dtype).block_elements, dim);
  return size_bytes(dtype, int64_t{heads} * kPageTokens * dim);
}

}  // namespace

int64_t kv_page_bytes(const Model& model, KvTypes types) {
  int64_t bytes = 0;
  for (const Block& block : model.blocks) {
    const KvShape kv = block.mixer->kv_shape();
    bytes +=
        plane_page_bytes(types.keys, kv.heads, kv.key_dim) + plane_page_bytes(types.values, kv.heads, kv.value_dim);
  }
  return bytes;
}

KvPool::KvPool(const Model& model, Backend& backend, KvTypes types, int64_t pages) : pages_(pages) {
  const auto add_plane = [&](DType dtype, int heads, int dim) {
    planes_.push_back(
        {backend.reserve(pages * plane_page_bytes(dtype, heads, dim)), dtype, {pages, heads, kPageTokens, dim}});
  };
  for (const Block& block : model.blocks) {
    const KvShape kv = block.mixer->kv_shape();
    add_plane(types.keys, kv.heads, kv.key_dim);
    add_plane(types.values, kv.heads, kv.value_dim);
  }
  commit(1);
}

void KvPool::commit(int64_t pages) {
  if (pages <= committed_pages_) return;
  const int64_t target = std::min(round_up(pages, kCommitPages), pages_);
  for (const Plane& plane : planes_) {
    plane.buffer->commit(size_bytes(plane.dtype, plane.shape.elements() / pages_ * target));
  }
  committed_pages_ = target;
}

std::vector<KvCache> KvPool::bind(Plan& plan) const {
  const auto bound = [&](const Plane& plane) { return plan.bind(plane.buffer, 0, plane.dtype, plane.shape); };
  std::vector<KvCache> caches;
  for (size_t i = 0; i < planes_.size(); i += 2) caches.push_back({bound(planes_[i]), bound(planes_[i + 1])});
  return caches;
}

}  // namespace temper
