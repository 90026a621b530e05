#pragma once

#include <memory>
#include <string>

#include "cli/flags.h"
#include "dispatch/devices.h"

namespace temper {

// --device, -t, --pose-as, --tuning, --explain and -v.
struct DeviceFlags {
  std::string name;
  DeviceOptions options;
  std::string tuning = "auto";
  bool explain = false;

  void declare(Flags& flags);
  OpenedDevice open() const;
};

constexpr int64_t kMaxTableBytes = 16 << 20;

// Where the user's own tables and logs lie. Empty if there is no home folder.
std::string user_tuning_folder();
std::string user_table_path(const std::string& family);

}  // namespace temper
