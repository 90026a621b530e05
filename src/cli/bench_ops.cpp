#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/device_flags.h"
#include "core/log.h"
#include "dispatch/registry.h"
#include "tuner/timer.h"

namespace temper {
namespace {

constexpr double kSlowSeconds = 0.5;  // A case that must take longer runs only if a filter names it.

std::string markdown_row(const Case& source, const Roofline& roofline, const Timing& timing, bool mark_default) {
  const std::string rate = roofline.bound_by_memory
                               ? fmt::format("{:.1f} GB/s", roofline.cost.bytes / timing.seconds / 1e9)
                               : fmt::format("{:.3g} TFLOP/s", roofline.cost.flops / timing.seconds / 1e12);
  return fmt::format("| {} | {:.1f} us | {} | {:.0f}% | {}{} |\n", source.title(), timing.seconds * 1e6, rate,
                     100 * roofline.floor_seconds / timing.seconds, timing.configuration,
                     mark_default && timing.is_default ? " *" : "");
}

nlohmann::ordered_json json_row(const Case& source, const Roofline& roofline, const Timing& timing) {
  return {{"op", source.op},
          {"case", source.name},
          {"configuration", timing.configuration},
          {"default", timing.is_default},
          {"microseconds", timing.seconds * 1e6},
          {"gb_per_second", roofline.cost.bytes / timing.seconds / 1e9},
          {"tflop_per_second", roofline.cost.flops / timing.seconds / 1e12},
          {"limit_share", roofline.floor_seconds / timing.seconds}};
}

class BenchOpsCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--op", filter_.op, "Time only this operator").shown_as("NAME");
    flags.add("--filter", filter_.text, "Only cases whose names hold these words; commas part alternatives");
    flags.add("--all-configs", all_configs_, "Time every legal configuration, fastest first; * marks the default");
    flags.add("-o,--output", format_, "Output format").one_of({"md", "json"});
    device_.declare(flags);
  }

  int run() override {
    const std::vector<Case> cases = bench_cases(filter_);
    const OpenedDevice device = device_.open();
    Timer timer(*device.backend, *device.selector);
    log_info("{}: reads {:.1f} GB/s, copies {:.1f} GB/s, multiplies {:.3g} TFLOP/s",
             device.backend->device().description, timer.limits().read_bytes_per_second / 1e9,
             timer.limits().copy_bytes_per_second / 1e9, timer.limits().flops_per_second / 1e12);

    auto rows = nlohmann::ordered_json::array();
    if (format_ == "md") write_output("| Case | Time | Rate | Of the limit | Kernel |\n|---|--:|--:|--:|---|\n");
    for (const Case& source : cases) {
      const Roofline roofline = timer.roofline(source);
      for (const Timing& timing : time(timer, source, roofline)) {
        rows.push_back(json_row(source, roofline, timing));
        if (format_ == "md") write_output(markdown_row(source, roofline, timing, all_configs_));
      }
    }
    if (format_ == "json") write_output(rows.dump(2) + '\n');
    return 0;
  }

 private:
  std::vector<Timing> time(Timer& timer, const Case& source, const Roofline& roofline) const {
    const auto skip = [&](std::string_view reason) {
      log_info("skipped {}: {}", source.title(), reason);
      return std::vector<Timing>{};
    };
    if (roofline.floor_seconds > kSlowSeconds && filter_.text.empty()) return skip("slow here; --filter runs it");
    try {
      return all_configs_ ? timer.time_all(source) : std::vector{timer.time_default(source)};
    } catch (const Unsupported& error) {
      return skip(error.what());
    } catch (const OutOfMemory& error) {
      return skip(error.what());
    }
  }

  CaseFilter filter_;
  bool all_configs_ = false;
  std::string format_ = "md";
  DeviceFlags device_;
};

const CommandRegistration<BenchOpsCommand> kBenchOps("bench-ops",
                                                     "Time operators on reference shapes, with cold caches");

}  // namespace
}  // namespace temper
