#pragma once

// A command is one file that registers itself: cli/devices.cpp is a short one.

#include <functional>
#include <memory>
#include <string_view>

#include "cli/flags.h"

namespace temper {

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  // Returns the exit status. An exception becomes one line and status 1, or 2 for a UsageError.
  virtual int run() = 0;
};

void register_command(std::string_view name, std::string_view summary, std::function<std::unique_ptr<Command>()> make);

// A command defines one of these at namespace scope.
template <class T>
struct CommandRegistration {
  CommandRegistration(std::string_view name, std::string_view summary) {
    register_command(name, summary, [] { return std::make_unique<T>(); });
  }
};

// Writes to standard output at once. Throws if that fails, as when the reader of a pipe has gone.
void write_output(std::string_view text);

}  // namespace temper
