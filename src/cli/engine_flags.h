#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/adapter_flags.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "engine/engine.h"
#include "models/architecture.h"

namespace temper {

// A model and the device that is to run it.
struct LoadedModel {
  Checkpoint checkpoint;
  Model model;
  AdapterScales adapter_scales;
  OpenedDevice device;

  EngineOptions fit(EngineOptions options) const;
  Engine start(const EngineOptions& fitted) const { return {model, *device.backend, *device.selector, fitted}; }
};

// What every command that runs a model takes: the model, its adapters, the device, -ngl, -fa, -ctk and -ctv.
struct EngineFlags {
  ModelFlags model;
  AdapterFlags adapters;
  DeviceFlags device;
  EngineOptions options;
  WithMtp mtp = WithMtp::No;
  std::optional<int64_t> gpu_layers;  // Negative for all.

  void declare(Flags& flags);
  void declare_chunk(Flags& flags);  // -ub and -b.
  LoadedModel load(WithTokenizer tokenizer) const;
};

}  // namespace temper
