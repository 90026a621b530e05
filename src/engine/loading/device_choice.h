#pragma once

#include <memory>
#include <string>

#include "engine/placement/device_set.h"
#include "engine/placement/request.h"

namespace temper {

// A device as a user names it, and where its choices of kernel come from.
struct DeviceChoice {
  std::string name;  // As find_device takes it. For a model it may be several, joined by commas.
  DeviceOptions options;
  std::string tuning = "auto";  // Or "built-in", "off", or a file in place of the user's own table.
  bool explain = false;

  bool names_table() const { return tuning != "auto" && tuning != "built-in" && tuning != "off"; }
  OpenedDevice open() const;

  // Fills in the GPUs that `name` lists, or else the fastest one and its siblings, and turns the rules' names into ids.
  PlacementRequest complete(PlacementRequest request) const;
  std::shared_ptr<DeviceSet> devices_for(const PlacementRequest& completed) const;
};

// The threads that a device was opened with. Zero if it is not the CPU.
int cpu_threads(const DeviceInfo& device, const DeviceOptions& options);

constexpr int64_t kMaxTableBytes = 16 << 20;
constexpr int64_t kUsualMarginBytes = int64_t{1024} << 20;  // Of each GPU, which fitting leaves free.

// Where the user's own tables and logs lie. Empty if there is no home folder.
std::string user_tuning_folder();
std::string user_table_path(const std::string& family);

}  // namespace temper
