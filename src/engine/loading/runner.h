#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/generator.h"
#include "engine/loading/loaded_model.h"

namespace temper {

enum class Speculation { None, DraftModel, Mtp, Ngram };
constexpr std::string_view kSpeculationNames[] = {"none", "draft-simple", "draft-mtp",
                                                  "ngram-simple"};  // In that order.

std::optional<Speculation> speculation_from_name(std::string_view name);

// What a user asks of a model that is to generate.
struct GeneratorChoice {
  ModelChoice target;
  GeneratorOptions options;
  Speculation speculation = Speculation::None;
  // Of a draft model. In all else it follows the target.
  std::string draft_path;
  std::optional<int64_t> draft_gpu_layers;
  std::vector<TensorRule> draft_rules;
};

// A model, the device that is to run it, and what drafts for it.
struct LoadedModels {
  LoadedModel target;
  Speculation speculation = Speculation::None;
  std::optional<LoadedModel> draft;  // It shares the target's back ends, so that two pools of threads do not compete.
  GeneratorOptions options;

  // As LoadedModel::fit, leaving room for the draft model and a cache of the same length for it.
  EngineOptions fit(EngineOptions engine_options) const;
};

LoadedModels load_and_place(GeneratorChoice choice, WithTokenizer tokenizer);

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
