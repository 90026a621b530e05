#pragma once

#include "cli/device_flags.h"
#include "engine/placement/device_set.h"
#include "engine/placement/request.h"

namespace temper {

// -ngl, -ot, -cmoe, -ncmoe, -ts, -fitt, --no-mmap and --no-op-offload.
struct PlacementFlags {
  PlacementRequest given{.margin_bytes = int64_t{1024} << 20};  // With devices as the user spells them.
  std::string last_given;                                       // The name of one of these flags, if any was given.

  void declare(Flags& flags);
  void declare_for_draft(Flags& flags);  // -ngld, -otd, -cmoed and -ncmoed.
  // For the GPUs that --device names, or else for the fastest one and its siblings.
  PlacementRequest request(const DeviceFlags& device) const;

 private:
  using Assign = std::function<void(const std::string&)>;
  void add(Flags& flags, std::string names, std::string value, std::string help, Assign assign);
  void declare_rules(Flags& flags, bool for_draft);
};

// Opens the devices of a request as these flags say.
std::shared_ptr<DeviceSet> devices_for(const PlacementRequest& request, const DeviceFlags& flags);

}  // namespace temper
