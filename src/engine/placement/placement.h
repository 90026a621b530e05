#pragma once

// Where a model's tensors lie, and so where each operator runs.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/placement/device_set.h"
#include "models/checkpoint.h"

namespace temper {

// A weight's name in a GGUF file. One expert of a stack, and an adapter's factor, go by the tensor that they belong to.
std::string_view tensor_name(const HostTensor& weight);
// The operator's constants.
std::vector<Weight> weights_of(const Plan& plan, const Op& op);

// Devices are numbers in a DeviceSet.
struct DeviceMap {
  std::vector<int> layers{kHost};  // For each block, with its cache and state; and last for the output.
  int embedding = kHost;
  std::map<std::string, int, std::less<>> tensors;  // Those that are placed by name, whatever their layer.
  std::optional<int> borrower;                      // The GPU that long prompts may lend the host's matrices to.

  int output() const { return layers.back(); }
  int device_of_layer(int64_t layer) const { return layer < std::ssize(layers) ? layers[layer] : output(); }
};

struct Site {
  int device = kHost;
  bool borrows = false;  // Its matrices are the host's.
};

// The layer whose cache or state a buffer holds, if any.
using BufferOwner = std::function<std::optional<int64_t>(const Buffer&)>;

// A site for each operator. One that touches a layer's cache runs with that layer. Otherwise it runs where its weights
// are, and they all go with the largest that is placed by name. One with no weights runs where its input was made.
std::vector<Site> assign_sites(const Plan& plan, const DeviceMap& placement, DeviceSet& devices,
                               const BufferOwner& owner_of);

}  // namespace temper
