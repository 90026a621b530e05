#pragma once

#include <memory>
#include <string>

#include "cli/flags.h"
#include "dispatch/devices.h"

namespace temper {

// An opened device, and what chooses its kernels.
struct OpenedDevice {
  std::unique_ptr<Backend> backend;
  std::shared_ptr<Selector> selector;
};

// --device, -t, --pose-as, --explain and -v.
struct DeviceFlags {
  std::string name;
  DeviceOptions options;
  bool explain = false;

  void declare(Flags& flags);
  OpenedDevice open() const;
};

}  // namespace temper
