#include "dispatch/tuned_selector.h"

#include <algorithm>

#include "core/log.h"

namespace temper {
namespace {

// Fills in `choice`, or says what is wrong with the row.
std::string_view resolve(const TuningTable::Row& row, const Op& op, Families families, Choice& choice) {
  const auto found = std::ranges::find(families, std::string_view(row.choice.family), &KernelFamily::name);
  if (found == families.end()) return "this device has no such kernel";
  const KernelFamily& family = **found;
  if (family.version != row.version) return "it was timed with another version of the kernel";
  if (family.parameters.size() != row.choice.parameters.size()) return "the kernel has other parameters";
  choice.family = &family;
  for (size_t i = 0; i < family.parameters.size(); ++i) {
    const auto& [name, value] = row.choice.parameters[i];
    const Parameter& parameter = family.parameters[i];
    if (parameter.name != name) return "the kernel has other parameters";
    if (std::ranges::count(parameter.values, value) == 0) return "a parameter has a value that the kernel lacks";
    choice.config.at(i) = value;
  }
  return family.legal(op, choice.config) ? "" : "it is not legal there";
}

}  // namespace

void TunedSelector::add_user_table(const std::string& path, std::string_view text) {
  try {
    TuningTable table = TuningTable::parse(text);
    require(table.family() == family_, "it is for {}, and this device is {}", table.family(), family_);
    sources_.push_back({.table = std::move(table), .name = "user table", .path = path});
  } catch (const Error& error) {
    log_warning("the tuning table {} is set aside: {}", path, error.what());
  }
}

void TunedSelector::add_built_in_table() {
  const std::string_view text = built_in_table_text(family_);
  if (!text.empty()) sources_.push_back({.table = TuningTable::parse(text), .name = "built-in table"});
}

std::optional<Selection> TunedSelector::select(const Op& op, Families families) {
  const Problem problem = op.problem();
  Problem threaded = threads_ > 0 ? problem : Problem{};
  if (threads_ > 0) threaded.sizes.emplace_back("threads", threads_);
  for (Source& source : sources_) {
    const TuningTable::Row* row = threads_ > 0 ? source.table.find(op.name(), op.row_kind(), threaded) : nullptr;
    if (row == nullptr) row = source.table.find(op.name(), op.row_kind(), problem);
    if (row == nullptr) continue;
    Choice choice;
    const std::string_view fault = resolve(*row, op, families, choice);
    if (fault.empty()) return Selection{.choice = choice, .source = source.name};
    if (!source.path.empty() && !std::exchange(source.warned, true)) {
      log_warning("{}: {} is set aside for {}: {}", source.path, row->choice.str(), describe(op), fault);
    }
  }
  return CostModelSelector().select(op, families);
}

}  // namespace temper
