#pragma once

#include <string>
#include <string_view>

namespace temper {

// Only A to Z change, whatever the locale.
inline std::string ascii_lower(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

}  // namespace temper
