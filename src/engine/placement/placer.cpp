#include "engine/placement/placer.h"

#include <algorithm>

#include "core/log.h"

namespace temper {

Placer::Placer(const PlacementRequest& request, const Survey& survey, DeviceSet& devices)
    : request_(request),
      devices_(devices),
      layers_(survey.layers()),
      is_tied_(!survey.tensors().contains("output.weight")) {
  apply_rules(survey);
  const NamePattern experts{std::string(kExpertsPattern)};
  for (const std::string_view name : survey.tensors()) {
    if (const auto layer = layer_of(name); layer && experts.is_found_in(name) && !named_.contains(name)) {
      experts_[*layer].emplace_back(name);
    }
  }
}

void Placer::apply_rules(const Survey& survey) {
  for (const TensorRule& rule : request_.rules) {
    const int device = devices_.add(rule.device);
    const size_t placed_before = named_.size();
    bool matched = false;
    for (const std::string_view name : survey.tensors()) {
      if (layer_of(name).value_or(0) >= rule.end_layer || !rule.pattern.is_found_in(name)) continue;
      matched = true;
      named_.emplace(name, device);
    }
    if (!matched) {
      log_warning("{} matches no tensor that the model uses", rule.spelling);
    } else if (named_.size() == placed_before) {
      log_warning("{} has no effect: earlier patterns have placed every tensor that it matches", rule.spelling);
    }
  }
}

// The last `count` layers go to the GPUs in consecutive runs. The arithmetic is in float, as llama.cpp's is, so that
// a layer on a boundary falls on the same side.
void Placer::deal_layers(DeviceMap& placement, const std::vector<int>& gpus, int64_t count) const {
  placement.layers.assign(layers_ + 1, kHost);
  count = std::min<int64_t>(count, layers_ + 1);
  if (gpus.empty() || count == 0) return;
  std::vector<float> ends;
  for (size_t i = 0; i < gpus.size(); ++i) {
    const double share = gpus.size() == 1             ? 1
                         : request_.shares.empty()    ? std::max<double>(devices_.free_bytes(gpus[i]), 1)
                         : i < request_.shares.size() ? request_.shares[i]
                                                      : 0;
    ends.push_back((ends.empty() ? 0 : ends.back()) + static_cast<float>(share));
  }
  require(ends.back() > 0, "-ts gives no share to any of the {} GPUs", gpus.size());
  for (float& end : ends) end /= ends.back();
  for (int64_t i = 0; i < count; ++i) {
    const auto owner = std::ranges::upper_bound(ends, static_cast<float>(i) / static_cast<float>(count));
    placement.layers[layers_ + 1 - count + i] = gpus[owner - ends.begin()];
  }
}

// Decides what follows from the rest. A step reads few of the embedding's rows, so once a model is split it is the
// host's.
void Placer::settle(DeviceMap& placement, bool spare_gpu) const {
  std::vector<int> used(placement.layers.rbegin(), placement.layers.rend());
  for (const auto& [name, device] : placement.tensors) used.push_back(device);
  const bool is_split = std::ranges::count(used, used[0]) < std::ssize(used);
  placement.embedding = (is_split || spare_gpu) && !is_tied_ ? kHost : placement.output();

  const auto lends = [&](int device) { return device != kHost && devices_.discrete(device) != nullptr; };
  const auto gpu = std::ranges::find_if(used, lends);
  const bool has_borrower = request_.lend_weights && gpu != used.end() && std::ranges::count(used, kHost) > 0;
  placement.borrower = has_borrower ? std::optional(*gpu) : std::nullopt;
}

DeviceMap Placer::as_asked(const std::vector<int>& gpus) const {
  DeviceMap placement{.tensors = named_};
  deal_layers(placement, gpus, request_.gpu_layers.value_or(kEveryLayer));
  settle(placement, false);
  return placement;
}

std::optional<int> Placer::crowded_gpu(const DeviceMap& placement, const Survey& survey) const {
  const std::vector<Needs> needs = survey.needs(placement, devices_);
  for (int gpu = kHost + 1; gpu < std::ssize(needs); ++gpu) {
    if (needs[gpu].is_used && needs[gpu].total() + request_.margin_bytes > devices_.free_bytes(gpu)) return gpu;
  }
  return std::nullopt;
}

bool Placer::evict_experts(DeviceMap& placement, int gpu) const {
  for (const auto& [layer, names] : experts_) {
    if (placement.layers[layer] != gpu || placement.tensors.contains(names[0])) continue;
    for (const std::string& name : names) placement.tensors.emplace(name, kHost);
    return true;
  }
  return false;
}

// A borrower needs room for the largest matrices that it is lent.
bool Placer::is_lending_dear(const DeviceMap& placement, const Survey& survey) const {
  const int gpu = *placement.borrower;
  DeviceMap without = placement;
  without.borrower.reset();
  const int64_t room = survey.needs(placement, devices_)[gpu].working - survey.needs(without, devices_)[gpu].working;
  return room > devices_.free_bytes(gpu) / 4;
}

DeviceMap Placer::fitted(const std::vector<int>& gpus, const Survey& survey) const {
  DeviceMap placement = as_asked(gpus);
  if (!crowded_gpu(placement, survey)) return placement;
  const bool is_automatic = !request_.gpu_layers;
  bool lends = true;
  for (int64_t gpu_layers = layers_ + 1;;) {
    settle(placement, true);
    if (!lends) placement.borrower.reset();
    const std::optional<int> gpu = crowded_gpu(placement, survey);
    if (!gpu) break;
    if (is_automatic && evict_experts(placement, *gpu)) continue;
    if (placement.borrower == gpu && (!is_automatic || is_lending_dear(placement, survey))) {
      lends = false;
    } else if (is_automatic && std::ranges::count(placement.layers, *gpu) > 0) {
      deal_layers(placement, gpus, --gpu_layers);
    } else {
      break;
    }
  }
  return placement;
}

}  // namespace temper
