#pragma once

#include <optional>
#include <string>

#include "cli/engine_flags.h"
#include "engine/loading/runner.h"

namespace temper {

// What every command that generates takes: the engine's flags and the drafting flags.
struct GeneratorFlags {
  EngineFlags engine;
  GeneratorOptions options;
  ModelFlags draft_model;
  PlacementFlags draft_placement;
  std::optional<std::string> spec_type;

  void declare(Flags& flags);
  void declare_sizes(Flags& flags);  // -c, and those of EngineFlags::declare_runs.
  Speculation speculation() const;   // Throws UsageError if the flags disagree.
  LoadedModels load(WithTokenizer tokenizer) const;
};

}  // namespace temper
