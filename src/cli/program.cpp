#include "cli/program.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>

#include "cli/command.h"
#include "core/log.h"

namespace temper {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

struct Entry {
  std::string_view summary;
  std::function<std::unique_ptr<Command>()> make;
};

std::map<std::string_view, Entry>& commands() {
  static std::map<std::string_view, Entry> registered;
  return registered;
}

std::string overview() {
  std::string text = "Usage: temper COMMAND [FLAGS]\n\n";
  for (const auto& [name, entry] : commands()) text += fmt::format("  {:<13}{}\n", name, entry.summary);
  return text + "\n`temper COMMAND --help` lists a command's flags.\n";
}

// Whether some commands are this word and one more, as "tune sweep" is.
bool is_group(const std::string& name) {
  const auto next = commands().lower_bound(name + ' ');
  return next != commands().end() && next->first.starts_with(name + ' ');
}

int dispatch(std::string name, std::vector<std::string> arguments) {
  if (is_group(name)) {
    if (arguments.empty()) throw UsageError(fmt::format("'{}' needs a second word; see temper --help", name));
    name = arguments[0].starts_with('-') && arguments.size() == 1 ? arguments[0] : name + ' ' + arguments[0];
    arguments.erase(arguments.begin());
  }
  if (name == "-h" || name == "--help" || name == "--version") {
    write_output(name == "--version" ? "temper " TEMPER_VERSION "\n" : overview());
    return 0;
  }
  const auto found = commands().find(name);
  if (found == commands().end()) throw UsageError(fmt::format("there is no command '{}'; see temper --help", name));
  const std::unique_ptr<Command> command = found->second.make();
  Flags flags;
  command->declare(flags);
  const auto be_verbose = [](const std::string&) { set_log_level(LogLevel::Debug); };
  flags.add_callback("-v,--verbose", be_verbose, "Print more about what is going on").shown_as("");
  const int status = parse_flags(name, found->second.summary, flags, arguments) ? command->run() : 0;
  write_output("");  // Reports a failure to write whatever is still buffered.
  return status;
}

// Messages quote names from files, which may hold anything.
int report(std::string message, int status) {
  std::ranges::replace_if(message, [](unsigned char letter) { return letter < ' '; }, ' ');
  std::fprintf(stderr, "error: %s\n", message.c_str());
  return status;
}

void on_bus_error(int /*signal*/) {
  constexpr std::string_view kMessage = "error: a mapped file was cut short or became unreadable while in use\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kFailure);
}

}  // namespace

void register_command(std::string_view name, std::string_view summary, std::function<std::unique_ptr<Command>()> make) {
  commands()[name] = {summary, std::move(make)};
}

void write_output(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) fail("cannot write the output: {}", std::strerror(errno));
}

}  // namespace temper

int temper_private_main(int argc, char** argv) {
  using namespace temper;
  // A closed pipe or a file size limit then fails the write, which is reported like any other error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGBUS, on_bus_error);
  try {
    if (argc >= 2) return dispatch(argv[1], {argv + 2, argv + argc});
    std::fputs(overview().c_str(), stderr);
    return kWrongUsage;
  } catch (const UsageError& error) {
    return report(error.what(), kWrongUsage);
  } catch (const std::bad_alloc&) {
    return report("the host is out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}
