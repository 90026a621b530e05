#include "engine/kv_pool.h"

#include <algorithm>

#include "core/log.h"
#include "core/math.h"
#include "engine/placement/layer_memory.h"
#include "ops/latent.h"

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
  for (const Mixer* mixer : model.mixers()) {
    const KvShape kv = mixer->kv_shape();
    bytes += plane_page_bytes(types.keys, kv.heads, kv.key_dim);
    if (!kv.latent) bytes += plane_page_bytes(types.values, kv.heads, kv.value_dim);
  }
  return std::max<int64_t>(bytes, 1);  // Every layer may be recurrent.
}

KvPool::KvPool(const Model& model, Backend& backend, KvTypes types, int64_t pages) : pages_(pages) {
  const auto add_plane = [&](DType dtype, int heads, int dim, int latent_dim) {
    const int64_t layer = std::ssize(has_cache_) - 1;
    planes_.push_back({reserve_for_layer(backend, layer, pages * plane_page_bytes(dtype, heads, dim)),
                       dtype,
                       latent_dim,
                       {pages, heads, kPageTokens, dim}});
  };
  for (const Mixer* mixer : model.mixers()) {
    const KvShape kv = mixer->kv_shape();
    has_cache_.push_back(kv.heads > 0);
    if (kv.heads == 0) continue;
    add_plane(types.keys, kv.heads, kv.key_dim, kv.latent ? kv.value_dim : 0);
    if (!kv.latent) add_plane(types.values, kv.heads, kv.value_dim, 0);
  }
  if (model.mixers().front()->kv_shape().latent && types.values != types.keys && types.values != KvTypes{}.values) {
    log_warning("this model's values are a view of its keys, so they are {} and not {}", name_of(types.keys),
                name_of(types.values));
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
  auto plane = planes_.begin();
  for (const bool has_cache : has_cache_) {
    if (!has_cache) {
      caches.emplace_back();
      continue;
    }
    const Plane& keys = *plane++;
    caches.push_back(keys.latent_dim > 0 ? latent_cache(bound(keys), keys.latent_dim)
                                         : KvCache{bound(keys), bound(*plane++)});
  }
  return caches;
}

}  // namespace temper
