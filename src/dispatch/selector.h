#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "dispatch/family.h"

namespace temper {

struct Selection {
  Choice choice;
  std::string_view source;  // For --explain: "cost model".
};

// Decides which kernel runs an operator. It is asked while a plan is compiled, never during a step.
class Selector {
 public:
  virtual ~Selector() = default;
  // A legal configuration of one of the families, or nothing if they have none.
  virtual std::optional<Selection> select(const Op& op, Families families) = 0;
};

// Takes the legal configuration with the lowest estimate, the first on a tie.
class CostModelSelector final : public Selector {
 public:
  std::optional<Selection> select(const Op& op, Families families) override;
};

// Logs each distinct choice that another selector makes.
class ExplainingSelector final : public Selector {
 public:
  explicit ExplainingSelector(Selector& inner) : inner_(inner) {}
  std::optional<Selection> select(const Op& op, Families families) override;

 private:
  Selector& inner_;
  std::set<std::string> logged_;
};

}  // namespace temper
