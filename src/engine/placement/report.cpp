#include "engine/placement/report.h"

#include <fmt/ranges.h>

namespace temper {
namespace {

std::string layer_list(const std::set<int>& layers) {
  std::vector<std::string> runs;
  for (auto next = layers.begin(); next != layers.end();) {
    const int first = *next;
    int last = first;
    for (++next; next != layers.end() && *next == last + 1; ++next) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{} {}", layers.size() == 1 ? "layer" : "layers", fmt::join(runs, ", "));
}

}  // namespace

std::string describe_share(const DeviceMap& placement, int device, const Needs& needs) {
  std::set<int> own_layers;
  for (int layer = 0; layer + 1 < std::ssize(placement.layers); ++layer) {
    if (placement.layers[layer] == device) own_layers.insert(layer);
  }
  std::vector<std::string> parts;
  if (!own_layers.empty()) parts.push_back(layer_list(own_layers));

  std::map<std::string_view, std::set<int>> guests;  // Tensors of other devices' layers, by kind.
  for (std::string_view name : needs.tensors) {
    if (!name.ends_with(".weight")) continue;
    name.remove_suffix(std::string_view(".weight").size());
    if (const auto layer = layer_of(name); layer && !own_layers.contains(*layer)) {
      guests[name.substr(name.find('.', 4) + 1)].insert(*layer);
    } else if (name == "token_embd" || name == "output") {
      parts.emplace_back(name);
    }
  }
  std::map<std::set<int>, std::vector<std::string_view>> by_layers;
  for (const auto& [kind, layers] : guests) by_layers[layers].push_back(kind);
  for (const auto& [layers, kinds] : by_layers) {
    parts.push_back(fmt::format("{} of {}", fmt::join(kinds, ", "), layer_list(layers)));
  }
  return parts.empty() ? "a few small tensors" : fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace temper
