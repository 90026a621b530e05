// The one file that includes CLI11, which is slow to compile.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <map>

#include "cli/flags.h"

namespace temper {
namespace {

// CLI11 reads "-ngl" as three short flags, so it is told of "--ngl" instead.
std::string for_cli11(const std::string& name) {
  return name.size() > 2 && name[0] == '-' && name[1] != '-' ? '-' + name : name;
}

bool is_choice(const Flag& flag, const std::string& text) {
  return std::ranges::find(flag.choices, text) != flag.choices.end();
}

// Respells the flags for CLI11, leaving their values alone, and gives a bare flag its value.
std::vector<std::string> normalise(const Flags& flags, const std::vector<std::string>& arguments) {
  std::map<std::string, const Flag*> by_name;
  for (const Flag& flag : flags.all()) {
    for (const std::string& name : split(flag.names, ',')) by_name[name] = &flag;
  }
  std::vector<std::string> result;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    if (argument == "--") {
      result.insert(result.end(), next - 1, arguments.end());
      break;
    }
    if (argument.size() < 2 || argument[0] != '-' || argument == "-h" || argument == "--help") {
      result.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const auto found = by_name.find(name);
    // Left to CLI11, a mistyped "-pp" would be "-p" with the value "p".
    if (found == by_name.end()) throw UsageError(fmt::format("there is no flag {}", name));
    const Flag& flag = *found->second;
    result.push_back(for_cli11(name));
    if (flag.value_name.empty()) {
      if (equals != std::string::npos) throw UsageError(fmt::format("{} takes no value", name));
    } else if (equals != std::string::npos) {
      result.push_back(argument.substr(equals + 1));
    } else if (flag.bare_value && (next == arguments.end() || !is_choice(flag, *next))) {
      result.push_back(*flag.bare_value);
    } else if (next != arguments.end()) {
      result.push_back(*next++);
    } else {
      throw UsageError(fmt::format("{} needs a value", name));
    }
  }
  return result;
}

void assign(const Flag& flag, const std::string& text) {
  try {
    require(flag.choices.empty() || is_choice(flag, text), "'{}' is not one of {}", text, flag.value_name);
    flag.assign(flag, text);
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {}", split(flag.names, ',').front(), error.what()));
  }
}

// Lists each flag as it was declared, not as CLI11 was told of it.
class HelpFormatter final : public CLI::Formatter {
 public:
  std::map<const CLI::Option*, std::string> names;

  std::string make_option_name(const CLI::Option* option, bool positional) const override {
    const auto found = names.find(option);
    return found == names.end() ? Formatter::make_option_name(option, positional) : found->second;
  }
};

}  // namespace

bool parse_flags(std::string_view command, std::string_view summary, const Flags& flags,
                 const std::vector<std::string>& arguments) {
  CLI::App app(std::string(summary), fmt::format("temper {}", command));
  const auto formatter = std::make_shared<HelpFormatter>();
  formatter->column_width(40);
  app.formatter(formatter);

  for (const Flag& flag : flags.all()) {
    std::string names;
    for (const std::string& name : split(flag.names, ',')) names += (names.empty() ? "" : ",") + for_cli11(name);
    const auto assign_all = [&flag](const CLI::results_t& values) {
      for (const std::string& value : values) assign(flag, value);
      return true;
    };
    const std::string help = flag.help + (flag.default_text.empty() ? "" : " (default: " + flag.default_text + ")");
    CLI::Option* option = flag.value_name.empty()
                              ? app.add_flag_callback(
                                    names, [&flag] { assign(flag, ""); }, help)
                              : app.add_option(names, CLI::callback_t(assign_all), help)->option_text(flag.value_name);
    if (names.starts_with('-') && !flag.value_name.empty()) option->take_all();
    if (flag.value_name.ends_with("...")) {
      option->expected(1, -1)->allow_extra_args();
    } else if (names.starts_with('-')) {
      option->trigger_on_parse();  // In the order of the command line, which decides between -ot and -cmoe.
    }
    option->required(flag.is_required);
    formatter->names[option] = flag.names;
  }

  std::vector<std::string> reversed = normalise(flags, arguments);
  std::ranges::reverse(reversed);
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  return true;
}

}  // namespace temper
