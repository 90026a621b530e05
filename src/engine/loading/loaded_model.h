#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/loading/device_choice.h"
#include "engine/placement/fit.h"
#include "models/architecture.h"

namespace temper {

constexpr std::string_view kCacheTypeNames[] = {"f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"};

// What a user asks of one model.
struct ModelChoice {
  std::string path;  // A GGUF file or a Hugging Face folder.
  std::vector<std::string> adapter_paths;
  std::vector<float> adapter_scales;  // One for each path.
  DeviceChoice device;
  PlacementRequest placement{.margin_bytes = kUsualMarginBytes};  // With devices as the user spells them.
  bool report_placement = false;                                  // Even where there is only the host.
  EngineOptions options;                                          // The weights leave room for these.
  WithMtp mtp = WithMtp::No;
  bool is_draft = false;
};

// A model and the devices that are to run it.
struct LoadedModel {
  Checkpoint checkpoint;
  Model model;
  AdapterScales adapter_scales;
  std::shared_ptr<const PlacedModel> placed;
  OpenedDevice device;  // It may stand for several.

  EngineOptions fit(EngineOptions options) const;
  Engine start(const EngineOptions& fitted) const { return {model, *device.backend, *device.selector, fitted}; }
};

// Places the weights so as to leave room for a draft model on the same devices. They are not read until an engine
// starts.
LoadedModel load_and_place(const ModelChoice& choice, WithTokenizer tokenizer, const LoadedModel* draft = nullptr);

}  // namespace temper
