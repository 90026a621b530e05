#pragma once

#include "cli/adapter_flags.h"
#include "cli/device_flags.h"
#include "cli/model_flags.h"
#include "cli/placement_flags.h"
#include "engine/loading/loaded_model.h"

namespace temper {

// What every command that runs a model takes: the model, its adapters, its devices and placement, -fa, -ctk and -ctv.
struct EngineFlags {
  ModelFlags model;
  AdapterFlags adapters;
  DeviceFlags device;
  PlacementFlags placement;
  EngineOptions options;
  WithMtp mtp = WithMtp::No;
  bool skip_warm_up = false;

  void declare(Flags& flags);
  void declare_runs(Flags& flags);  // -ub, -b and --no-warmup.
  // For a command that may also run with no model: throws UsageError for flags that would then do nothing.
  void refuse_model_flags() const;
  ModelChoice choice() const;  // Downloads the model if need be.
  LoadedModel load(WithTokenizer tokenizer) const { return load_and_place(choice(), tokenizer); }
};

}  // namespace temper
