#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/backend.h"

namespace temper {

constexpr int kMaxThreads = 1024;

struct DeviceOptions {
  int threads = 0;  // For the CPU; 0 takes one a physical core.
  // Uses only what a lesser family has ("portable", "sm_86", "apple7"), to check its kernels on this device.
  std::string pose_as;
};

// An opened device, and what chooses its kernels.
struct OpenedDevice {
  std::shared_ptr<Backend> backend;
  std::shared_ptr<Selector> selector;
};

// How a back end makes itself known.
struct Driver {
  std::function<std::vector<DeviceInfo>()> list;  // Empty, not an error, where the hardware or its driver is missing.
  std::function<std::unique_ptr<Backend>(const DeviceInfo&, const DeviceOptions&)> open;
};

// A back end defines one of these at namespace scope.
struct DriverRegistration {
  explicit DriverRegistration(std::string_view name, Driver driver);
};

// The preferred device comes first.
std::vector<DeviceInfo> list_devices();

// The ids of one back end's devices, in its own order.
std::vector<std::string> sibling_devices(std::string_view id);

// `name` is an id, a back end's name for its first device, llama.cpp's spelling (none, CUDA0, MTL0), or empty for the
// preferred device. Both throw if there is no such device.
DeviceInfo find_device(std::string_view name);
std::unique_ptr<Backend> open_device(std::string_view name, const DeviceOptions& options = {});

}  // namespace temper
