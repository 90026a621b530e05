#include "cli/device_flags.h"

#include "core/log.h"

namespace temper {
namespace {

struct ExplainedCostModel {
  CostModelSelector inner;
  ExplainingSelector outer{inner};
};

}  // namespace

void DeviceFlags::declare(Flags& flags) {
  flags.add("--device,-dev", name, "cpu, cuda[:N] or metal (default: the fastest present)").shown_as("NAME");
  flags.add("-t,--threads", options.threads, "CPU threads; 0 or -1 takes one a physical core").range(-1, 1024);
  flags.add("--pose-as", options.pose_as, "Use only what a lesser device family has").shown_as("FAMILY");
  flags.add("--explain", explain, "Print each choice of kernel, and where it came from");
  const auto be_verbose = [](const std::string&) { set_log_level(LogLevel::Debug); };
  flags.add_callback("-v,--verbose", be_verbose, "Print more about what is going on").shown_as("");
}

OpenedDevice DeviceFlags::open() const {
  const auto selectors = std::make_shared<ExplainedCostModel>();
  Selector* selector = explain ? static_cast<Selector*>(&selectors->outer) : &selectors->inner;
  return {.backend = open_device(name, {.threads = std::max(options.threads, 0), .pose_as = options.pose_as}),
          .selector = {selectors, selector}};
}

}  // namespace temper
