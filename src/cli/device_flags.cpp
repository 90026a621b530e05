#include "cli/device_flags.h"

#include "files/file_io.h"

namespace temper {

void DeviceFlags::declare(Flags& flags) {
  flags.add("--device,-dev", name, "cpu, cuda[:N] or metal; for a model, also a list (default: the fastest present)")
      .shown_as("NAME");
  flags.add("-t,--threads", options.threads, "CPU threads; 0 or -1 takes one a physical core").range(-1, kMaxThreads);
  flags.add("--pose-as", options.pose_as, "Use only what a lesser device family has").shown_as("FAMILY");
  const auto set_tuning = [this](const std::string& text) {
    tuning = text;
    require(!names_table() || path_exists(tuning), "{} is not auto, built-in, off or a file", quote(tuning));
  };
  flags
      .add_callback("--tuning", set_tuning,
                    "Tables to use: auto (the default: yours, then the built-in one), built-in, off, or a file")
      .shown_as("WHICH");
  flags.add("--explain", explain, "Print each choice of kernel, and where it came from");
}

}  // namespace temper
