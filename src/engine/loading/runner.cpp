#include "engine/loading/runner.h"

#include <algorithm>

#include "engine/speculation/model_drafter.h"
#include "engine/speculation/mtp_drafter.h"
#include "engine/speculation/ngram_drafter.h"

namespace temper {
namespace {

// A recurrent model's states are large, so it keeps fewer sequences for their prefixes than one with only pages may.
int64_t states_for(const GeneratorOptions& options) {
  const int64_t cached = std::min(options.cached_sequences, options.sequences + 8);
  return options.sequences + (cached > 0 ? cached + 1 : 0);
}

void step_once(Engine& engine, RowKind kind, int64_t rows = 1, int64_t outputs = 1) {
  const std::vector<Token> tokens(rows);
  Sequence scratch = engine.new_sequence();
  engine.step({.sequence = &scratch, .tokens = tokens, .kind = kind, .outputs = outputs});
}

ModelChoice choice_of_draft(const GeneratorChoice& choice) {
  ModelChoice draft{.path = choice.draft_path,
                    .device = choice.target.device,
                    .placement = choice.target.placement,
                    .report_placement = choice.target.report_placement,
                    .options = choice.target.options,
                    .is_draft = true};
  draft.placement.shares.clear();
  draft.placement.gpu_layers = choice.draft_gpu_layers;
  draft.placement.rules = choice.draft_rules;
  return draft;
}

}  // namespace

std::optional<Speculation> speculation_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kSpeculationNames, name);
  if (found == std::end(kSpeculationNames)) return std::nullopt;
  return static_cast<Speculation>(found - kSpeculationNames);
}

EngineOptions LoadedModels::fit(EngineOptions engine_options) const {
  engine_options.states = states_for(options);
  return target.fit(std::move(engine_options));
}

LoadedModels load_and_place(GeneratorChoice choice, WithTokenizer tokenizer) {
  choice.target.options.states = states_for(choice.options);
  if (choice.speculation == Speculation::Mtp) choice.target.mtp = WithMtp::Yes;
  std::optional<LoadedModel> draft;
  if (choice.speculation == Speculation::DraftModel) draft = load_and_place(choice_of_draft(choice), tokenizer);
  LoadedModels loaded{.target = load_and_place(choice.target, tokenizer, draft ? &*draft : nullptr),
                      .speculation = choice.speculation,
                      .draft = draft,
                      .options = choice.options};
  loaded.options.overlap = loaded.target.device.backend->device().id != "cpu";
  if (loaded.draft && tokenizer == WithTokenizer::Yes) {
    require_same_vocabulary(loaded.target.checkpoint.metadata, loaded.draft->checkpoint.metadata);
  }
  return loaded;
}

Runner::Runner(const LoadedModels& loaded, const EngineOptions& fitted, const Tokenizer* tokenizer)
    : engine_(loaded.target.start(fitted)),
      drafter_(start_drafter(loaded)),
      generator_(engine_, tokenizer, drafter_.get(), loaded.options),
      on_gpu_(loaded.options.overlap) {}

std::unique_ptr<Drafter> Runner::start_drafter(const LoadedModels& loaded) {
  const int64_t vocabulary = engine_.model().vocabulary();
  if (loaded.speculation == Speculation::None) return nullptr;
  if (loaded.speculation == Speculation::Ngram) return std::make_unique<NgramDrafter>(vocabulary);
  if (loaded.speculation == Speculation::Mtp) return std::make_unique<MtpDrafter>(engine_);
  EngineOptions options = engine_.options();
  options.adapters = {};
  draft_engine_.emplace(loaded.draft->model, *loaded.draft->device.backend, *loaded.draft->device.selector, options);
  return std::make_unique<ModelDrafter>(*draft_engine_, vocabulary, loaded.options.sequences,
                                        loaded.options.cached_sequences);
}

void Runner::warm_up() {
  step_once(engine_, RowKind::Decode);
  if (!draft_engine_) return;
  step_once(*draft_engine_, RowKind::Decode);
  if (!on_gpu_) return;
  // Where compiling a plan takes longer than running it, that would be taken for the cost of catching up.
  for (int64_t rows = 4; rows <= std::min<int64_t>(128, context()); rows *= 2) {
    step_once(*draft_engine_, RowKind::Prompt, rows);
  }
  const int64_t audition_rows = std::min(ModelDrafter::kAuditionRows, context());
  step_once(*draft_engine_, RowKind::Prompt, audition_rows, audition_rows);
}

}  // namespace temper
