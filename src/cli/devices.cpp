#include "dispatch/devices.h"

#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "core/log.h"

namespace temper {
namespace {

class DevicesCommand final : public Command {
 public:
  void declare(Flags& flags) override { flags.add("--json", json_, "Print JSON"); }

  int run() override {
    auto rows = nlohmann::ordered_json::array();
    for (const DeviceInfo& device : list_devices()) {
      rows.push_back({{"id", device.id},
                      {"description", device.description},
                      {"family", device.family},
                      {"driver", device.driver},
                      {"memory_bytes", device.memory_bytes}});
      if (json_) continue;
      write_output(fmt::format("{:<10} {:<9} {:>10}  {}{}\n", device.id, device.family,
                               format_bytes(device.memory_bytes), device.description,
                               device.driver.empty() ? "" : " (" + device.driver + ")"));
    }
    if (json_) write_output(rows.dump(2) + '\n');
    return 0;
  }

 private:
  bool json_ = false;
};

const CommandRegistration<DevicesCommand> kDevices("devices", "List this machine's devices, the default first");

}  // namespace
}  // namespace temper
