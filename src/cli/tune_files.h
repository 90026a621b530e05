#pragma once

// Where the tuner's logs and tables lie, and how they are read and written.

#include <string>
#include <vector>

#include "cli/device_flags.h"
#include "tuner/sweep_log.h"

namespace temper {

tune::Stamp stamp_of(const DeviceInfo& device, const DeviceOptions& options);

// Each path is a log, or a folder of .jsonl files. Gives what tune::usable_logs does, and prints its notes.
std::vector<tune::Log> read_usable_logs(const std::vector<std::string>& paths);
// The same for the log at `path` and the user's others of its family and driver: other thread counts, and other cards.
std::vector<tune::Log> read_logs_to_install(const std::string& path);
// A table, or a folder of .table files.
std::vector<TuningTable> read_tables(const std::string& path);
void write_table(const std::string& path, const TuningTable& table);

// A log that grows by whole lines, so that a killed sweep loses only the point that it was timing.
class LogFile {
 public:
  // Starts the file, or resumes it. Throws if it is damaged, another device's, or in use.
  LogFile(std::string path, const tune::Stamp& stamp);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile();

  const tune::Log& earlier() const { return earlier_; }
  void append(std::string_view line);

 private:
  void resume(const tune::Stamp& stamp);

  std::string path_;
  int descriptor_ = -1;
  tune::Log earlier_;
};

}  // namespace temper
