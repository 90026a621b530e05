#include "engine/placement/device_set.h"

#include <algorithm>

namespace temper {

int DeviceSet::add(const std::string& id) {
  const auto number = static_cast<int>(std::ranges::find(entries_, id, &Entry::id) - entries_.begin());
  if (number == size()) entries_.push_back({.id = id});
  return number;
}

const DeviceSet::Entry& DeviceSet::opened(int device) {
  Entry& entry = entries_.at(device);
  if (!entry.device.backend) {
    entry.device = open_(entry.id);
    entry.free_bytes = entry.device.backend->free_memory_bytes();
  }
  return entry;
}

}  // namespace temper
