#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "models/name_pattern.h"

namespace temper {

constexpr std::string_view kExpertsPattern = R"(\.ffn_(up|down|gate|gate_up)_(ch)?exps)";
constexpr int64_t kEveryLayer = std::numeric_limits<int>::max();

struct TensorRule {
  NamePattern pattern;
  std::string device;
  std::string spelling;             // As the user gave it.
  int64_t end_layer = kEveryLayer;  // Later layers are left alone.
};

// What a user asks of a model's placement. Devices are named by id.
struct PlacementRequest {
  std::vector<std::string> gpus;  // Those that layers may go to, in order.
  // If they can hold the whole model, only this one of them is used.
  std::optional<std::string> preferred_gpu;
  std::vector<double> shares;         // Of the layers, for each of `gpus`. Empty goes by their free memory.
  std::optional<int64_t> gpu_layers;  // The last so many, counting the output as one. Absent for as many as fit.
  std::vector<TensorRule> rules;      // The first that matches a tensor places it.
  int64_t margin_bytes = 0;           // Choices that are left open keep this much of each GPU free.
  bool map_weights = true;            // The host may read weights from the file as it needs them.
  bool lend_weights = true;           // A long prompt may send the host's matrices through a GPU.
};

}  // namespace temper
