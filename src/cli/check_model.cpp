#include "cli/check_model.h"

#include "cli/command.h"
#include "engine/invariance.h"

namespace temper {

int check_model(EngineFlags flags, bool quick) {
  std::vector<int64_t> depths = {kShallowDepth};
  if (!quick) depths.insert(depths.end(), std::begin(kDeepDepths), std::end(kDeepDepths));
  flags.options.context = invariance_context(depths);
  flags.options.states = invariance_states(depths);
  flags.mtp = WithMtp::IfPresent;
  const LoadedModel loaded = flags.load(WithTokenizer::No);
  Engine engine = loaded.start(loaded.fit(flags.options));

  int passed = 0;
  int failed = 0;
  for (const auto& [name, failure] : check_invariance(engine, depths)) {
    write_output(failure.empty() ? fmt::format("same bits {}\n", name) : fmt::format("FAILED {}: {}\n", name, failure));
    ++(failure.empty() ? passed : failed);
  }
  write_output(fmt::format("{} passed, {} failed\n", passed, failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace temper
