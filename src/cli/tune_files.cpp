#include "cli/tune_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <iterator>

#include "core/log.h"
#include "engine/loading/device_choice.h"
#include "files/file_io.h"
#include "tuner/pool.h"

namespace temper {
namespace {

// In order of name. A folder that does not exist has none.
std::vector<std::string> files_with_extension(const std::string& folder, std::string_view extension) {
  std::vector<std::string> files;
  if (!is_folder(folder)) return files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

// In order of name, so that nothing depends on the order of the arguments.
std::vector<std::string> files_in(const std::vector<std::string>& paths, std::string_view extension) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    std::ranges::copy(is_folder(path) ? files_with_extension(path, extension) : std::vector{path},
                      std::back_inserter(files));
  }
  require(!files.empty(), "{} holds no {} file", paths.at(0), extension);
  std::ranges::sort(files);
  return files;
}

tune::Log read_log(const std::string& path) { return tune::parse_log(read_text_file(path), path); }

std::vector<tune::Log> usable_part(std::span<const tune::Log> logs) {
  std::vector<std::string> notes;
  std::vector<tune::Log> usable = tune::usable_logs(logs, notes);
  for (const std::string& note : notes) log_info("{}", note);
  return usable;
}

void make_parent_folder(const std::string& path) {
  const std::filesystem::path parent = std::filesystem::path(path).parent_path();
  std::error_code error;
  if (!parent.empty()) std::filesystem::create_directories(parent, error);
  require(!error, "cannot make the folder {}: {}", parent.string(), error.message());
}

}  // namespace

// The best kernel for a CPU depends on how many threads share the work, so each count is a device of its own.
tune::Stamp stamp_of(const DeviceInfo& device, const DeviceOptions& options) {
  std::string name = device.description;
  if (!options.pose_as.empty()) name += " as " + options.pose_as;
  if (const int threads = cpu_threads(device, options); threads > 0)
    name += fmt::format("{}{}", tune::kThreadsMark, threads);
  return {.device = name,
          .family = device.family,
          .driver = device.driver,
          .emulated = device.id == "metal-emu" || device.id == "reference"};
}

std::vector<tune::Log> read_usable_logs(const std::vector<std::string>& paths) {
  std::vector<tune::Log> logs;
  for (const std::string& file : files_in(paths, ".jsonl")) logs.push_back(read_log(file));
  return usable_part(logs);
}

std::vector<tune::Log> read_logs_to_install(const std::string& path) {
  tune::Log own = read_log(path);
  std::vector<tune::Log> logs;
  for (const std::string& file : files_with_extension(user_tuning_folder(), ".jsonl")) {
    if (std::error_code missing; std::filesystem::equivalent(file, path, missing)) continue;
    try {
      tune::Log log = read_log(file);
      if (log.stamp.family == own.stamp.family && log.stamp.driver == own.stamp.driver) logs.push_back(std::move(log));
    } catch (const Error& error) {
      log_warning("a log is left out: {}", error.what());
    }
  }
  logs.push_back(std::move(own));  // Last, so that its points replace those of the same device.
  return usable_part(logs);
}

std::vector<TuningTable> read_tables(const std::string& path) {
  std::vector<TuningTable> tables;
  for (const std::string& file : files_in({path}, ".table")) {
    const std::string text = read_text_file(file, kMaxTableBytes);
    try {
      tables.push_back(TuningTable::parse(text));
    } catch (const Error& error) {
      fail("{}: {}", file, error.what());
    }
  }
  return tables;
}

void write_table(const std::string& path, const TuningTable& table) {
  make_parent_folder(path);
  write_file(path, table.str());
  log_info("wrote {} rows to {}", table.rows().size(), path);
}

LogFile::LogFile(std::string path, const tune::Stamp& stamp) : path_(std::move(path)) {
  make_parent_folder(path_);
  descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail("cannot write {}: {}", path_, std::strerror(errno));
  try {
    require(::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK, "another sweep is writing {}", path_);
    if (::lseek(descriptor_, 0, SEEK_END) > 0) {
      resume(stamp);
    } else {
      append(tune::to_line(stamp));
    }
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
}

LogFile::~LogFile() { ::close(descriptor_); }

void LogFile::resume(const tune::Stamp& stamp) {
  const std::string text = read_text_file(path_);
  earlier_ = tune::parse_log(text, path_);
  const tune::Stamp& old = earlier_.stamp;
  require(old == stamp, "{} is the log of {} ({}, driver {}); name another file", path_, quote(old.device),
          quote(old.family), quote(old.driver));
  const auto torn_bytes = static_cast<off_t>(text.size() - text.rfind('\n') - 1);
  if (::ftruncate(descriptor_, ::lseek(descriptor_, 0, SEEK_END) - torn_bytes) != 0) {
    fail("cannot write {}: {}", path_, std::strerror(errno));
  }
}

void LogFile::append(std::string_view line) {
  while (!line.empty()) {
    const ssize_t written = ::write(descriptor_, line.data(), line.size());
    if (written < 0 && errno != EINTR) fail("cannot write {}: {}", path_, std::strerror(errno));
    line.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace temper
