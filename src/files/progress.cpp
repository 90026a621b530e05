#include "files/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/log.h"
#include "core/log_silence.h"

namespace temper {
namespace {

using namespace std::chrono_literals;

size_t terminal_columns() {
  winsize size = {};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t total_bytes, int64_t done_bytes)
    : label_(std::move(label)),
      total_bytes_(total_bytes),
      first_bytes_(done_bytes),
      on_terminal_(::isatty(STDERR_FILENO) != 0 && is_logged(LogLevel::Info)) {}

ProgressBar::~ProgressBar() {
  if (line_open_) std::fputc('\n', stderr);
}

void ProgressBar::update(int64_t done_bytes) {
  const auto now = Clock::now();
  const bool finished = done_bytes >= total_bytes_;
  if (!finished && now - last_shown_ < (on_terminal_ ? 100ms : 10s)) return;
  last_shown_ = now;

  const double share = finished ? 1.0 : static_cast<double>(done_bytes) / static_cast<double>(total_bytes_);
  const double seconds = std::max(std::chrono::duration<double>(now - start_).count(), 1e-3);
  const double rate = static_cast<double>(std::max<int64_t>(done_bytes - first_bytes_, 0)) / seconds;
  const std::string figures = fmt::format("{:3}% of {}, {}/s", static_cast<int>(100 * share),
                                          format_bytes(total_bytes_), format_bytes(static_cast<int64_t>(rate)));
  if (!on_terminal_) {
    log_info("{}: {}", label_, figures);
    return;
  }
  // A line that wraps cannot be drawn over, so the label gives way, from its start.
  const std::string bar = fmt::format(" [{:<20}] {}", std::string(static_cast<size_t>(20 * share), '='), figures);
  const size_t room = std::max(terminal_columns(), bar.size() + 1) - bar.size() - 1;
  const std::string line = "\r" + label_.substr(label_.size() - std::min(label_.size(), room)) + bar + "\x1b[K";
  std::fputs(line.c_str(), stderr);
  line_open_ = true;
}

}  // namespace temper
