#pragma once

#include <memory>
#include <string>

#include "cli/adapter_flags.h"
#include "cli/model_flags.h"
#include "cli/placement_flags.h"
#include "engine/placement/fit.h"
#include "models/architecture.h"

namespace temper {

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

// What every command that runs a model takes: the model, its adapters, its devices and placement, -fa, -ctk and -ctv.
struct EngineFlags {
  ModelFlags model;
  AdapterFlags adapters;
  DeviceFlags device;
  PlacementFlags placement;
  EngineOptions options;
  WithMtp mtp = WithMtp::No;
  bool is_draft = false;

  void declare(Flags& flags);
  void declare_chunk(Flags& flags);  // -ub and -b.
  // For a command that may also run with no model: throws UsageError for flags that would then do nothing.
  void refuse_model_flags() const;
  // Places the weights so as to leave room for `options`, and for a draft model on the same devices.
  LoadedModel load(WithTokenizer tokenizer, const LoadedModel* draft = nullptr) const;
};

}  // namespace temper
