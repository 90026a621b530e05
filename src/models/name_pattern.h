#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace temper {

// A user's regular expression for tensor names.
class NamePattern {
 public:
  explicit NamePattern(std::string text);  // Throws if it is malformed.

  bool is_found_in(std::string_view name) const;

 private:
  std::string text_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace temper
