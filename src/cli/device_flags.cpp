#include "cli/device_flags.h"

#include <cstdlib>

#include "cli/cpu_threads.h"
#include "core/log.h"
#include "dispatch/tuned_selector.h"
#include "files/file_io.h"

namespace temper {
namespace {

struct Selectors {
  Selectors(const std::string& family, int threads) : inner(family, threads) {}
  TunedSelector inner;
  ExplainingSelector outer{inner};
};

void add_user_table(TunedSelector& selector, const std::string& path) {
  try {
    selector.add_user_table(path, read_text_file(path, kMaxTableBytes));
  } catch (const Error& error) {
    log_warning("a tuning table is set aside: {}", error.what());
  }
}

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

void DeviceFlags::declare(Flags& flags) {
  flags.add("--device,-dev", name, "cpu, cuda[:N] or metal; for a model, also a list (default: the fastest present)")
      .shown_as("NAME");
  flags.add("-t,--threads", options.threads, "CPU threads; 0 or -1 takes one a physical core").range(-1, 1024);
  flags.add("--pose-as", options.pose_as, "Use only what a lesser device family has").shown_as("FAMILY");
  flags
      .add("--tuning", tuning, "Tables to use: auto (yours, then the built-in one), built-in, off, or a file for yours")
      .shown_as("WHICH");
  flags.add("--explain", explain, "Print each choice of kernel, and where it came from");
  const auto be_verbose = [](const std::string&) { set_log_level(LogLevel::Debug); };
  flags.add_callback("-v,--verbose", be_verbose, "Print more about what is going on").shown_as("");
}

OpenedDevice DeviceFlags::open() const {
  const bool names_file = tuning != "auto" && tuning != "built-in" && tuning != "off";
  if (names_file && !path_exists(tuning)) {
    throw UsageError(fmt::format("--tuning: {} is not auto, built-in, off or a file", quote(tuning)));
  }
  auto backend = open_device(name, {.threads = std::max(options.threads, 0), .pose_as = options.pose_as});
  const std::string& family = backend->device().family;
  const auto selectors = std::make_shared<Selectors>(family, cpu_threads(backend->device(), options));
  const std::string own_table = names_file ? tuning : user_table_path(family);
  if (names_file || (tuning == "auto" && path_exists(own_table))) add_user_table(selectors->inner, own_table);
  if (tuning != "off") selectors->inner.add_built_in_table();
  Selector* selector = explain ? static_cast<Selector*>(&selectors->outer) : &selectors->inner;
  return {.backend = std::move(backend), .selector = {selectors, selector}};
}

}  // namespace temper
