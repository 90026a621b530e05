#include "cli/generator_flags.h"

namespace temper {

void GeneratorFlags::declare(Flags& flags) {
  engine.declare(flags);
  flags
      .add("-md,--model-draft,--spec-draft-model", draft_model.file, "A smaller model that drafts tokens for the model")
      .shown_as("PATH");
  flags.add("-hfd,--hf-repo-draft", draft_model.repository, "The same, on Hugging Face").shown_as("OWNER/NAME[:QUANT]");
  draft_placement.declare_for_draft(flags);
  flags.add("--spec-type", spec_type, "What drafts (default: draft-simple with a draft model, or else none)")
      .one_of({std::begin(kSpeculationNames), std::end(kSpeculationNames)});
  DraftBounds& bounds = options.draft_bounds;
  flags.add("--spec-draft-n-min,--draft-min", bounds.least, "The fewest tokens to draft in a step").at_least(0);
  flags.add("--spec-draft-n-max,--draft-max", bounds.most, "The most tokens to draft in a step; more than 15 is 15")
      .at_least(0);
}

void GeneratorFlags::declare_sizes(Flags& flags) {
  flags
      .add("-c,--ctx-size", engine.options.context,
           "Tokens in the whole KV cache; 0 is the trained context, cut to fit")
      .at_least(0);
  engine.declare_runs(flags);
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
  return *speculation_from_name(type);
}

LoadedModels GeneratorFlags::load(WithTokenizer tokenizer) const {
  const Speculation chosen = speculation();
  return load_and_place(GeneratorChoice{.target = engine.choice(),
                                        .options = options,
                                        .speculation = chosen,
                                        .draft_path = chosen == Speculation::DraftModel ? draft_model.path() : "",
                                        .draft_gpu_layers = draft_placement.given.gpu_layers,
                                        .draft_rules = draft_placement.given.rules},
                        tokenizer);
}

}  // namespace temper
