#pragma once

#include <memory>
#include <string>

#include "backends/metal/device.h"
#include "dispatch/backend.h"

namespace temper::metal {

// Leaves the id and the preference to the driver.
DeviceInfo device_info(const Device& device);

// 9 for "apple9". Throws for anything but apple7 to apple10.
int parse_family(const std::string& name);

std::unique_ptr<Backend> make_backend(std::unique_ptr<Runtime> runtime, DeviceInfo info);

}  // namespace temper::metal
