#pragma once

#include "engine/placement/request.h"
#include "engine/placement/survey.h"

namespace temper {

// Turns a request into a placement, by llama.cpp's rules, and then gives way until the GPUs have room.
class Placer {
 public:
  // Warns of each rule that places nothing.
  Placer(const PlacementRequest& request, const Survey& survey, DeviceSet& devices);

  // All that was asked for, on `gpus`, whether it fits or not.
  DeviceMap as_asked(const std::vector<int>& gpus) const;
  // The embedding goes to the host first, then experts from the first layer on, and then whole layers. What the
  // request fixes stays, so the result may still not fit.
  DeviceMap fitted(const std::vector<int>& gpus, const Survey& survey) const;
  // A GPU that has too little room, if there is one.
  std::optional<int> crowded_gpu(const DeviceMap& placement, const Survey& survey) const;

 private:
  void apply_rules(const Survey& survey);
  void deal_layers(DeviceMap& placement, const std::vector<int>& gpus, int64_t count) const;
  void settle(DeviceMap& placement, bool spare_gpu) const;
  bool evict_experts(DeviceMap& placement, int gpu) const;
  bool is_lending_dear(const DeviceMap& placement, const Survey& survey) const;

  const PlacementRequest& request_;
  DeviceSet& devices_;
  int layers_;
  bool is_tied_;  // The head reads the embedding's table.
  decltype(DeviceMap::tensors) named_;
  std::map<int, std::vector<std::string>> experts_;  // By layer, where no rule has placed any.
};

}  // namespace temper
