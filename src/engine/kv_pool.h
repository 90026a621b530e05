#pragma once

#include <memory>
#include <vector>

#include "dispatch/backend.h"
#include "models/model.h"

namespace temper {

struct KvTypes {
  DType keys = DType::F16;
  DType values = DType::F16;
};

// Of one page, over all layers. Throws if the model's heads are not whole blocks of these types. A latent cache
// has the type of the keys.
int64_t kv_page_bytes(const Model& model, KvTypes types);

// The KV cache's memory: addresses for the whole pool, backed as it fills.
class KvPool {
 public:
  KvPool(const Model& model, Backend& backend, KvTypes types, int64_t pages);

  // Backs at least the first `pages`. Throws OutOfMemory.
  void commit(int64_t pages);
  std::vector<KvCache> bind(Plan& plan) const;  // One for each of the model's mixers, empty if it is recurrent.

 private:
  struct Plane {
    std::shared_ptr<Buffer> buffer;
    DType dtype;
    int latent_dim;  // Of the values that it also holds, or 0.
    Shape shape;
  };

  std::vector<Plane> planes_;    // Each layer's keys, then its values unless the keys hold them.
  std::vector<bool> has_cache_;  // Of each layer.
  int64_t pages_;
  int64_t committed_pages_ = 0;
};

}  // namespace temper
