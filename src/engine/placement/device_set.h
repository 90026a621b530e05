#pragma once

#include <deque>
#include <functional>
#include <string>

#include "dispatch/devices.h"
#include "dispatch/segment.h"

namespace temper {

constexpr int kHost = 0;

// The devices that a model may lie on, by number; the host is always one. Each is opened when it is first used, since
// merely opening a GPU takes time and memory.
class DeviceSet {
 public:
  using Opener = std::function<OpenedDevice(const std::string& id)>;

  explicit DeviceSet(Opener open) : open_(std::move(open)), entries_{{.id = "cpu"}} {}

  int add(const std::string& id);  // An id keeps its first number.
  int size() const { return static_cast<int>(entries_.size()); }
  const std::string& id(int device) const { return entries_.at(device).id; }

  const OpenedDevice& operator[](int device) { return opened(device).device; }
  int64_t free_bytes(int device) { return opened(device).free_bytes; }  // When it was opened.
  DiscreteDevice* discrete(int device) { return dynamic_cast<DiscreteDevice*>((*this)[device].backend.get()); }
  HostDevice* host() { return dynamic_cast<HostDevice*>((*this)[kHost].backend.get()); }

 private:
  struct Entry {
    std::string id;
    OpenedDevice device;
    int64_t free_bytes = 0;
  };

  const Entry& opened(int device);

  Opener open_;
  std::deque<Entry> entries_;
};

}  // namespace temper
