#pragma once

// What the fuzz targets share. A target may refuse any input with an Error; whatever else escapes it is a finding.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "core/error.h"

namespace temper::fuzz {

// One input, as several named texts. A line "=== NAME" starts each; what comes before the first has the name "".
class Input {
 public:
  explicit Input(std::string_view bytes);

  std::string_view operator[](std::string_view name) const;  // Empty if it is absent.

  // Writes the texts as the files of a folder, which lasts until the next call. So that inputs stay short, "NAME+" is
  // only the header of the file NAME, and is followed by weights; that of a safetensors file also gets its length.
  std::string folder() const;

 private:
  std::map<std::string_view, std::string_view> parts_;
};

// Each target defines this.
void run(const Input& input);

// Returns whether the action got through.
template <class Action>
bool attempt(Action action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool is_utf8(std::string_view text);

}  // namespace temper::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
