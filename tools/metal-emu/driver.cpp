// The device `metal-emu`.

#include <cstdlib>

#include "backends/metal/backend.h"
#include "dispatch/devices.h"
#include "metal-emu/emulator.h"

namespace temper::emu {
namespace {

DeviceInfo info_of(const Settings& settings) {
  DeviceInfo info = metal::device_info(metal::Device(make_runtime(settings)));
  info.id = "metal-emu";
  info.preference = -1;
  return info;
}

std::vector<DeviceInfo> list() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return {};  // What the kernels are compiled for.
  return {info_of({})};
}

std::unique_ptr<Backend> open_listed(const DeviceInfo& /*listed*/, const DeviceOptions& options) {
  Settings settings;
  if (!options.pose_as.empty()) settings.family = metal::parse_family(options.pose_as);
  // The older families take the host's other paths: an older system, and a limit that has been seen on an M1 Max.
  if (settings.family < 9) {
    settings.macos = 14;
    settings.pipeline_threads = 832;
  }
  if (const char* order = std::getenv("TEMPER_EMU_ORDER")) {
    const std::string_view name = order;
    require(name == "forward" || name == "reverse", "TEMPER_EMU_ORDER is '{}'; it may be forward or reverse", name);
    settings.order = name == "reverse" ? Order::Reverse : Order::Forward;
  }
  return open_emulator(settings);
}

const DriverRegistration kRegistration("metal-emu", {.list = list, .open = open_listed});

}  // namespace

std::unique_ptr<Backend> open_emulator(const Settings& settings, Counters* counters) {
  return metal::make_backend(make_runtime(settings, counters), info_of(settings));
}

}  // namespace temper::emu
