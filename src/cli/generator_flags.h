#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/engine_flags.h"
#include "engine/generator.h"

namespace temper {

enum class Speculation { None, DraftModel, Mtp, Ngram };

// A model, the device that is to run it, and what drafts for it.
struct LoadedModels {
  LoadedModel target;
  Speculation speculation = Speculation::None;
  std::optional<LoadedModel> draft;  // It shares the target's back ends, so that two pools of threads do not compete.
  GeneratorOptions options;

  // As LoadedModel::fit, leaving room for the draft model and a cache of the same length for it.
  EngineOptions fit(EngineOptions engine_options) const;
};

// What every command that generates takes: the engine's flags and the drafting flags.
struct GeneratorFlags {
  EngineFlags engine;
  GeneratorOptions options;
  ModelFlags draft_model;
  PlacementFlags draft_placement;
  std::optional<std::string> spec_type;

  void declare(Flags& flags);
  Speculation speculation() const;  // Throws UsageError if the flags disagree.
  LoadedModels load(WithTokenizer tokenizer) const;
};

// A generator with the engines and the drafter behind it. `loaded` and `tokenizer` must outlive it.
class Runner {
 public:
  Runner(const LoadedModels& loaded, const EngineOptions& fitted, const Tokenizer* tokenizer);

  Engine& engine() { return engine_; }
  Generator& generator() { return generator_; }
  int64_t context() const { return engine_.options().context; }
  // A token through each model, so that a device's first-use costs are not counted as a request's.
  void warm_up();

 private:
  std::unique_ptr<Drafter> start_drafter(const LoadedModels& loaded);

  Engine engine_;
  std::optional<Engine> draft_engine_;
  std::unique_ptr<Drafter> drafter_;
  Generator generator_;
  bool on_gpu_;
};

}  // namespace temper
