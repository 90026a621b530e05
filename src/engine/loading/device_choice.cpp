#include "engine/loading/device_choice.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "backends/cpu/host.h"
#include "core/log.h"
#include "engine/loading/tuning_tables.h"

namespace temper {
namespace {

struct Selectors {
  Selectors(const std::string& family, int threads) : inner(family, threads) {}
  TunedSelector inner;
  ExplainingSelector outer{inner};
};

}  // namespace

std::string user_tuning_folder() {
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches) {
    return fmt::format("{}/temper/tuning", caches);
  }
  const char* home = std::getenv("HOME");
  return home && *home ? fmt::format("{}/.cache/temper/tuning", home) : "";
}

std::string user_table_path(const std::string& family) {
  const std::string folder = user_tuning_folder();
  return folder.empty() ? "" : fmt::format("{}/{}.table", folder, family);
}

int cpu_threads(const DeviceInfo& device, const DeviceOptions& options) {
  if (device.id != "cpu") return 0;
  return options.threads > 0 ? options.threads : cpu::usable_cores();
}

OpenedDevice DeviceChoice::open() const {
  auto backend = open_device(name, {.threads = std::max(options.threads, 0), .pose_as = options.pose_as});
  const std::string& family = backend->device().family;
  const auto selectors = std::make_shared<Selectors>(family, cpu_threads(backend->device(), options));
  add_tuning_tables(selectors->inner, family, *this);
  Selector* selector = explain ? static_cast<Selector*>(&selectors->outer) : &selectors->inner;
  return {.backend = std::move(backend), .selector = {selectors, selector}};
}

PlacementRequest DeviceChoice::complete(PlacementRequest request) const {
  bool names_a_gpu = false;
  for (TensorRule& rule : request.rules) {
    rule.device = find_device(rule.device).id;
    names_a_gpu |= rule.device != "cpu";
  }
  if (request.gpu_layers == 0) return request;

  std::istringstream names(name);
  for (std::string one; std::getline(names, one, ',');) {
    const std::string id = find_device(one).id;
    if (id != "cpu" && std::ranges::count(request.gpus, id) == 0) request.gpus.push_back(id);
  }
  if (const std::string best = name.empty() ? find_device("").id : "cpu"; best != "cpu") {
    request.gpus = sibling_devices(best);
    // Rules that name GPUs were written for layers that are spread over them all.
    if (request.shares.empty() && !names_a_gpu) request.preferred_gpu = best;
  }
  if (request.shares.size() > request.gpus.size()) {
    log_warning("-ts has {} shares, but {} GPUs are in use", request.shares.size(), request.gpus.size());
  }
  return request;
}

std::shared_ptr<DeviceSet> DeviceChoice::devices_for(const PlacementRequest& completed) const {
  return std::make_shared<DeviceSet>([all = *this, has_gpus = !completed.gpus.empty()](const std::string& id) {
    DeviceChoice one = all;
    one.name = id;
    if (has_gpus && id == "cpu") {  // A family, or a table for one, is meant for the GPUs.
      one.options.pose_as.clear();
      if (one.names_table()) one.tuning = "auto";
    }
    return one.open();
  });
}

}  // namespace temper
