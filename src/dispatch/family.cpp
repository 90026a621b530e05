#include "dispatch/family.h"

namespace temper {
namespace {

void enumerate(const Op& op, Choice choice, size_t parameter, std::vector<Choice>& found) {
  const KernelFamily& family = *choice.family;
  if (parameter == family.parameters.size()) {
    if (family.legal(op, choice.config)) found.push_back(choice);
    return;
  }
  for (const int value : family.parameters[parameter].values) {
    choice.config.at(parameter) = value;
    enumerate(op, choice, parameter + 1, found);
  }
}

}  // namespace

std::string Choice::str() const {
  std::string text = fmt::format("{}(", family->name);
  for (size_t i = 0; i < family->parameters.size(); ++i) {
    text += fmt::format("{}{}={}", i > 0 ? ", " : "", family->parameters[i].name, config[i]);
  }
  return text + ')';
}

std::vector<Choice> candidates(const Op& op, Families families) {
  std::vector<Choice> found;
  for (const KernelFamily* family : families) enumerate(op, {.family = family}, 0, found);
  return found;
}

std::string describe(const Op& op) {
  const Problem problem = op.problem();
  std::string text = fmt::format("{} {}", op.name(), op.is_decode() ? "decode" : "prompt");
  if (!problem.traits.empty()) text += ' ' + problem.traits;
  for (const auto& [axis, size] : problem.sizes) text += fmt::format(" {}={}", axis, size);
  return text;
}

}  // namespace temper
