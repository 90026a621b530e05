#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/selector.h"

namespace temper {

// Gives one operator each of its legal configurations in turn:
//
//   ForcingSelector selector("linear");
//   do { backend.compile(plan, selector)->run(); } while (selector.advance());
//
// Instances of the operator that have fewer configurations than others go round theirs again.
class ForcingSelector final : public Selector {
 public:
  explicit ForcingSelector(std::string_view op) : op_(op) {}

  std::optional<Selection> select(const Op& op, Families families) override {
    if (op.name() != op_) return CostModelSelector().select(op, families);
    const std::vector<Choice> legal = candidates(op, families);
    if (legal.empty()) return std::nullopt;
    turns_ = std::max(turns_, legal.size());
    const Choice& choice = legal[turn_ % legal.size()];
    if (std::ranges::find(forced_, choice) == forced_.end()) forced_.push_back(choice);
    return Selection{.choice = choice, .source = "forced"};
  }

  // Moves to the next configuration, if there is one.
  bool advance() {
    forced_.clear();
    return ++turn_ < turns_;
  }

  // What this turn has forced so far.
  std::string str() const {
    std::string text;
    for (const Choice& choice : forced_) text += (text.empty() ? "" : ", ") + choice.str();
    return text.empty() ? "default" : text;
  }

 private:
  std::string_view op_;
  size_t turn_ = 0;
  size_t turns_ = 1;
  std::vector<Choice> forced_;
};

}  // namespace temper
