#include "engine/placement/placement.h"

#include <algorithm>

namespace temper {
namespace {

std::optional<int> device_of_weights(const DeviceMap& placement, std::vector<Weight> weights) {
  std::ranges::stable_sort(weights, std::greater{}, [](const Weight& weight) { return weight->bytes.size(); });
  for (const Weight& weight : weights) {
    const auto named = placement.tensors.find(tensor_name(*weight));
    if (named != placement.tensors.end()) return named->second;
  }
  for (const Weight& weight : weights) {
    if (const auto layer = layer_of(weight->name)) return placement.device_of_layer(*layer);
    if (weight->name.starts_with("token_embd")) return placement.embedding;
    if (weight->name.starts_with("output")) return placement.output();
  }
  return std::nullopt;
}

std::optional<int> device_of_state(const Plan& plan, const Operands& operands, const DeviceMap& placement,
                                   const BufferOwner& owner_of) {
  for (const auto* values : {&operands.writes, &operands.reads}) {
    for (const Value& value : *values) {
      if (!value || !plan.tensor(value).buffer) continue;
      if (const auto layer = owner_of(*plan.tensor(value).buffer)) return placement.device_of_layer(*layer);
    }
  }
  return std::nullopt;
}

// Whether sending all of its operands over the bus takes less time than the host's arithmetic would.
bool is_worth_lending(const Plan& plan, const Op& op, const HostDevice& host, DiscreteDevice& gpu) {
  if (!gpu.can_borrow_weights(op)) return false;
  const Operands operands = op.operands();
  double bytes = 0;
  for (const Value& value : operands.reads) bytes += value ? static_cast<double>(value.bytes()) : 0;
  for (const Value& value : operands.writes) {
    if (value && plan.tensor(value).storage == Storage::Bound) return false;  // The host has that memory.
    bytes += value ? static_cast<double>(value.bytes()) : 0;
  }
  return bytes / gpu.bus_bytes_per_second() < op.cost().flops / host.flops_per_second();
}

}  // namespace

std::string_view tensor_name(const HostTensor& weight) {
  constexpr std::string_view kEnd = ".weight";
  const size_t end = weight.name.find(kEnd);
  return std::string_view(weight.name).substr(0, end == std::string::npos ? end : end + kEnd.size());
}

std::vector<Weight> weights_of(const Plan& plan, const Op& op) {
  std::vector<Weight> weights;
  for (const Value& value : op.operands().reads) {
    if (value && plan.tensor(value).weight) weights.push_back(plan.tensor(value).weight);
  }
  return weights;
}

std::vector<Site> assign_sites(const Plan& plan, const DeviceMap& placement, DeviceSet& devices,
                               const BufferOwner& owner_of) {
  // Decode rows stay on the host at any width, or their bits would depend on it.
  const bool may_lend = placement.borrower && plan.row_kind() == RowKind::Prompt;
  std::vector<Site> sites;
  std::vector<std::optional<int>> makers(plan.tensors().size());
  for (const Op& op : plan.ops()) {
    const Operands operands = op.operands();
    std::optional<int> device = device_of_state(plan, operands, placement, owner_of);
    const bool is_tied_down = device.has_value();
    if (!device) device = device_of_weights(placement, weights_of(plan, op));
    for (const Value& value : operands.reads) {
      if (value && !device) device = makers[value.tensor];
    }
    Site site{.device = device.value_or(placement.output())};
    if (may_lend && site.device == kHost && !is_tied_down &&
        is_worth_lending(plan, op, *devices.host(), *devices.discrete(*placement.borrower))) {
      site = {.device = *placement.borrower, .borrows = true};
    }
    for (const Value& value : operands.writes) {
      if (value) makers[value.tensor] = site.device;
    }
    sites.push_back(site);
  }
  return sites;
}

}  // namespace temper
