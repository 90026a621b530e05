#pragma once

#include "core/log.h"

namespace temper {

// While one exists, its thread logs nothing.
class LogSilence {
 public:
  LogSilence();
  LogSilence(const LogSilence&) = delete;
  LogSilence& operator=(const LogSilence&) = delete;
  ~LogSilence();
};

// Whether a message of this level would be written, by this thread.
bool is_logged(LogLevel level);

}  // namespace temper
