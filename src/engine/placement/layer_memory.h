#pragma once

#include "dispatch/backend.h"

namespace temper {

// A back end whose layers may lie on different devices.
class LayeredBackend : public Backend {
 public:
  virtual std::shared_ptr<Buffer> reserve_for_layer(int64_t layer, int64_t bytes) = 0;
};

// As Backend::reserve, for what one layer keeps between steps: its cache or its state. The memory is on the device
// of the tensors named `blk.<layer>`, and the operators that touch it run there.
inline std::shared_ptr<Buffer> reserve_for_layer(Backend& backend, int64_t layer, int64_t bytes) {
  auto* layered = dynamic_cast<LayeredBackend*>(&backend);
  return layered != nullptr ? layered->reserve_for_layer(layer, bytes) : backend.reserve(bytes);
}

}  // namespace temper
