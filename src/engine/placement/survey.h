#pragma once

// What a model needs of each device. It is found by running an engine over a back end that only takes notes, and so
// follows whatever the model and the engine record and allocate.

#include <set>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "engine/placement/placement.h"

namespace temper {

// Of one device, in bytes.
struct Needs {
  int64_t weights = 0;
  int64_t cache = 0;       // With the layers' states, and the logits.
  int64_t page = 0;        // What each page of the context adds to `cache`.
  int64_t working = 0;     // For the longest run of a prompt. Models that take turns share it.
  double decode_read = 0;  // In a step of one row.
  bool is_used = false;
  std::set<std::string_view> tensors;

  int64_t total() const { return weights + cache + working; }
};

class Survey {
 public:
  Survey(const Model& model, const EngineOptions& options);  // `options` has no zeros.

  const EngineOptions& options() const { return options_; }
  const std::set<std::string_view>& tensors() const { return tensors_; }  // The names of those that are used.
  int layers() const { return layers_; }

  // Both have an entry for each of `devices`. The second adds what the tenant takes.
  std::vector<Needs> own_needs(const DeviceMap& placement, DeviceSet& devices) const;
  std::vector<Needs> needs(const DeviceMap& placement, DeviceSet& devices) const;

  std::vector<Needs> tenant;  // Of another model, which shares the devices and takes turns with this one.

 private:
  struct LayerMemory {
    int64_t bytes = 0;
    int64_t page_bytes = 0;
  };

  EngineOptions options_;
  std::vector<Plan> plans_;  // A decode step's comes first.
  std::vector<LayerMemory> layer_memory_;
  int64_t shared_bytes_ = 0;  // Logits, and the like.
  std::set<std::string_view> tensors_;
  int layers_ = 0;
};

}  // namespace temper
