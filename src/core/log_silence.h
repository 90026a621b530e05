#pragma once

namespace temper {

// While one exists, its thread logs nothing.
class LogSilence {
 public:
  LogSilence();
  LogSilence(const LogSilence&) = delete;
  LogSilence& operator=(const LogSilence&) = delete;
  ~LogSilence();
};

}  // namespace temper
