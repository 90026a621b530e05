#include "dispatch/devices.h"

#include <algorithm>
#include <map>

namespace temper {
namespace {

constexpr std::string_view kUnlistedDriver = "reference";  // For developers: it opens by name, but is never offered.

std::map<std::string, Driver, std::less<>>& drivers() {
  static std::map<std::string, Driver, std::less<>> registered;
  return registered;
}

std::string_view driver_name(std::string_view id) { return id.substr(0, id.find(':')); }

std::string canonical_id(std::string_view name) {
  if (name == "none" || name == "CPU" || name == "CUDA_Host") return "cpu";
  if (name == "MTL0" || name == "Metal") return "metal";
  if (name.starts_with("CUDA")) return fmt::format("cuda:{}", name.substr(4));
  return std::string(name);
}

}  // namespace

DriverRegistration::DriverRegistration(std::string_view name, Driver driver) {
  drivers().emplace(name, std::move(driver));
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const auto& [name, driver] : drivers()) {
    if (name != kUnlistedDriver) std::ranges::move(driver.list(), std::back_inserter(devices));
  }
  std::ranges::stable_sort(devices, std::greater{}, &DeviceInfo::preference);
  return devices;
}

std::vector<std::string> sibling_devices(std::string_view id) {
  std::vector<std::string> ids;
  for (const DeviceInfo& device : drivers().find(driver_name(id))->second.list()) ids.push_back(device.id);
  return ids;
}

DeviceInfo find_device(std::string_view name) {
  if (name.empty()) return list_devices().at(0);
  const std::string id = canonical_id(name);
  // Only the named back end is asked, so that choosing the CPU starts no GPU driver.
  if (const auto driver = drivers().find(driver_name(id)); driver != drivers().end()) {
    for (const DeviceInfo& device : driver->second.list()) {
      if (device.id == id || driver_name(device.id) == id) return device;
    }
  }
  std::string present;
  for (const DeviceInfo& device : list_devices()) present += (present.empty() ? "" : ", ") + device.id;
  fail("there is no device '{}'; this machine has {}", name, present);
}

std::unique_ptr<Backend> open_device(std::string_view name, const DeviceOptions& options) {
  const DeviceInfo device = find_device(name);
  return drivers().find(driver_name(device.id))->second.open(device, options);
}

}  // namespace temper
