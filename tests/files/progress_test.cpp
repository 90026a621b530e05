#include "files/progress.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "core/error.h"
#include "core/log.h"

namespace temper {
namespace {

// What a download shows when standard error is a terminal.
std::string drawn_at(LogLevel level) {
  const int screen = ::posix_openpt(O_RDWR | O_NOCTTY);
  TEMPER_ASSERT(screen >= 0 && ::grantpt(screen) == 0 && ::unlockpt(screen) == 0);
  const int terminal = ::open(::ptsname(screen), O_WRONLY | O_NOCTTY);
  const int original = ::dup(STDERR_FILENO);
  TEMPER_ASSERT(terminal >= 0 && original >= 0);

  ::dup2(terminal, STDERR_FILENO);
  set_log_level(level);
  ProgressBar("model.gguf", 1000).update(1000);
  set_log_level(LogLevel::Info);
  std::fputc('$', stderr);  // Gives the reader an end to wait for.
  ::dup2(original, STDERR_FILENO);

  std::string drawn;
  for (char letter = 0; ::read(screen, &letter, 1) == 1 && letter != '$';) drawn += letter;
  for (const int descriptor : {original, terminal, screen}) ::close(descriptor);
  return drawn;
}

TEST(ProgressBar, ObeysTheLogLevelOnATerminal) {
  EXPECT_THAT(drawn_at(LogLevel::Info), testing::StartsWith("\rmodel.gguf [====================] 100% of 1.0 kB"));
  EXPECT_EQ(drawn_at(LogLevel::Warning), "");
}

}  // namespace
}  // namespace temper
