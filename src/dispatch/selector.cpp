#include "dispatch/selector.h"

#include "core/log.h"

namespace temper {

std::optional<Selection> CostModelSelector::select(const Op& op, Families families) {
  std::optional<Selection> best;
  double best_time = 0;
  for (const Choice& choice : candidates(op, families)) {
    const double time = choice.family->estimate(op, choice.config);
    if (!best || time < best_time) {
      best = Selection{.choice = choice, .source = "cost model"};
      best_time = time;
    }
  }
  return best;
}

std::optional<Selection> ExplainingSelector::select(const Op& op, Families families) {
  const std::optional<Selection> selection = inner_.select(op, families);
  if (selection) {
    const std::string line = fmt::format("{} -> {} [{}]", describe(op), selection->choice.str(), selection->source);
    if (logged_.insert(line).second) log_info("{}", line);
  }
  return selection;
}

}  // namespace temper
