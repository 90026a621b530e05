#include "cli/generator_flags.h"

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

void step_once(Engine& engine, RowKind kind, int64_t rows = 1) {
  const std::vector<Token> tokens(rows);
  Sequence scratch = engine.new_sequence();
  engine.step({.sequence = &scratch, .tokens = tokens, .kind = kind});
}

EngineFlags flags_for_draft(const GeneratorFlags& flags, const EngineOptions& options) {
  EngineFlags draft{.model = flags.draft_model,
                    .device = flags.engine.device,
                    .placement = flags.engine.placement,
                    .options = options,
                    .is_draft = true};
  draft.placement.given.shares.clear();
  draft.placement.given.gpu_layers = flags.draft_placement.given.gpu_layers;
  draft.placement.given.rules = flags.draft_placement.given.rules;
  return draft;
}

}  // namespace

EngineOptions LoadedModels::fit(EngineOptions engine_options) const {
  engine_options.states = states_for(options);
  return target.fit(std::move(engine_options));
}

void GeneratorFlags::declare(Flags& flags) {
  engine.declare(flags);
  flags
      .add("-md,--model-draft,--spec-draft-model", draft_model.file, "A smaller model that drafts tokens for the model")
      .shown_as("PATH");
  flags.add("-hfd,--hf-repo-draft", draft_model.repository, "The same, on Hugging Face").shown_as("OWNER/NAME[:QUANT]");
  draft_placement.declare_for_draft(flags);
  flags.add("--spec-type", spec_type, "What drafts (default: draft-simple with a draft model, or else none)")
      .one_of({"none", "draft-simple", "draft-mtp", "ngram-simple"});
  DraftBounds& bounds = options.draft_bounds;
  flags.add("--spec-draft-n-min,--draft-min", bounds.least, "The fewest tokens to draft in a step").at_least(0);
  flags.add("--spec-draft-n-max,--draft-max", bounds.most, "The most tokens to draft in a step; more than 15 is 15")
      .at_least(0);
}

Speculation GeneratorFlags::speculation() const {
  const std::string type = spec_type.value_or(draft_model.given() ? "draft-simple" : "none");
  if (type == "none") return Speculation::None;
  if (options.draft_bounds.least > options.draft_bounds.most) {
    throw UsageError(fmt::format("--spec-draft-n-min is {}, which is more than --spec-draft-n-max, {}",
                                 options.draft_bounds.least, options.draft_bounds.most));
  }
  if (type == "draft-simple") {
    if (!draft_model.given()) throw UsageError("--spec-type draft-simple needs a draft model: give -md");
    if (!draft_model.file.empty() && !draft_model.repository.empty()) throw UsageError("give -md or -hfd, not both");
    return Speculation::DraftModel;
  }
  if (draft_model.given()) throw UsageError(fmt::format("--spec-type {} has no draft model: leave out -md", type));
  return type == "draft-mtp" ? Speculation::Mtp : Speculation::Ngram;
}

LoadedModels GeneratorFlags::load(WithTokenizer tokenizer) const {
  const Speculation chosen = speculation();
  EngineFlags target = engine;
  target.options.states = states_for(options);
  if (chosen == Speculation::Mtp) target.mtp = WithMtp::Yes;
  std::optional<LoadedModel> draft;
  if (chosen == Speculation::DraftModel) draft = flags_for_draft(*this, target.options).load(tokenizer);
  LoadedModels loaded{.target = target.load(tokenizer, draft ? &*draft : nullptr),
                      .speculation = chosen,
                      .draft = draft,
                      .options = options};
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
  // Where compiling a plan takes longer than running it, that would be taken for the cost of catching up.
  for (int64_t rows = 4; on_gpu_ && rows <= std::min<int64_t>(128, context()); rows *= 2) {
    step_once(*draft_engine_, RowKind::Prompt, rows);
  }
}

}  // namespace temper
