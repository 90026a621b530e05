#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace temper {

// Progress through a number of bytes, on standard error: a bar on a terminal, elsewhere a line now and then.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t total_bytes, int64_t done_bytes = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(int64_t done_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  int64_t total_bytes_;
  int64_t first_bytes_;  // Done before this run, and so no part of its rate.
  bool on_terminal_;
  bool line_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

}  // namespace temper
