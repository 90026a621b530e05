#pragma once

// How a command declares its flags. They are plain data here, so that only parser.cpp compiles CLI11.

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace temper {

// The command line is wrong: exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

struct Flag {
  // "-m,--model", "-ngl,--gpu-layers", or a bare "MODEL" for a positional argument.
  std::string names;
  std::string help;
  std::string value_name;  // Empty for a switch.
  std::string default_text;
  // Called for each occurrence, in order. Throws an Error for a bad value.
  std::function<void(const Flag&, const std::string&)> assign;
  bool is_required = false;
  double lowest = std::numeric_limits<double>::lowest();
  double highest = std::numeric_limits<double>::max();
  std::vector<std::string> choices;
  std::optional<std::string> bare_value;

  Flag& required();
  Flag& shown_as(std::string name);  // The value's name in the help: "FILE".
  Flag& range(double low, double high);
  Flag& at_least(double low) { return range(low, highest); }
  Flag& one_of(std::vector<std::string> accepted);
  // The flag may also stand alone, and then has this value. It needs one_of().
  Flag& bare(std::string value);

  int64_t to_integer(const std::string& text, int64_t low, int64_t high) const;
  double to_number(const std::string& text) const;
};

// A target must outlive the parsing, and its first value is the default. Of a repeated flag the last one wins.
class Flags {
 public:
  Flag& add(std::string names, bool& target, std::string help);  // A switch.
  Flag& add(std::string names, std::string& target, std::string help);
  Flag& add(std::string names, std::optional<std::string>& target, std::string help);
  Flag& add(std::string names, int& target, std::string help);
  Flag& add(std::string names, int64_t& target, std::string help);
  Flag& add(std::string names, float& target, std::string help);
  Flag& add(std::string names, double& target, std::string help);
  // Lists grow with each occurrence, and the first replaces the default. Numbers may also be joined by commas.
  Flag& add(std::string names, std::vector<std::string>& target, std::string help);
  Flag& add(std::string names, std::vector<int>& target, std::string help);
  Flag& add_callback(std::string names, std::function<void(const std::string&)> assign, std::string help);

  const std::deque<Flag>& all() const { return flags_; }

 private:
  template <class T>
  Flag& add_number(std::string names, T& target, std::string help);
  Flag& push(Flag flag) { return flags_.emplace_back(std::move(flag)); }

  std::deque<Flag> flags_;
};

// Throws UsageError. Returns false if help was asked for, and has been printed.
bool parse_flags(std::string_view command, std::string_view summary, const Flags& flags,
                 const std::vector<std::string>& arguments);

// The parts of `text` between separators; none for an empty text.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace temper
