#include "core/log.h"

#include <atomic>
#include <cstdio>

#include "core/log_silence.h"

namespace temper {
namespace {
std::atomic<LogLevel> threshold = LogLevel::Info;
thread_local int silences = 0;
}  // namespace

LogSilence::LogSilence() { ++silences; }
LogSilence::~LogSilence() { --silences; }

void set_log_level(LogLevel level) { threshold = level; }

bool is_logged(LogLevel level) { return level >= threshold && silences == 0; }

void detail::log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  if (!is_logged(level)) return;
  const std::string line = (level == LogLevel::Warning ? "warning: " : "") + fmt::vformat(format, args) + '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);  // One write, so that threads do not interleave.
}

std::string format_bytes(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.1f} kB", size / 1e3);
  return fmt::format("{} B", bytes);
}

}  // namespace temper
