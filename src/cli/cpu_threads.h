#pragma once

#include "backends/cpu/host.h"
#include "dispatch/devices.h"

namespace temper {

// The threads that a device was opened with. Zero if it is not the CPU.
inline int cpu_threads(const DeviceInfo& device, const DeviceOptions& options) {
  if (device.id != "cpu") return 0;
  return options.threads > 0 ? options.threads : cpu::usable_cores();
}

}  // namespace temper
