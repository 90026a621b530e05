#pragma once

#include <stdexcept>
#include <string>

#include "temper/status.h"

// The inline namespace keeps these names apart from those inside the library.
namespace temper::inline v1 {

class Error : public std::runtime_error {
 public:
  Error(temper_status status, const char* message) : std::runtime_error(message), status_(status) {}
  temper_status status() const { return status_; }

 private:
  temper_status status_;
};

// Throws the failure of the C function that has just returned `status`.
inline void check(temper_status status) {
  if (status != TEMPER_OK) throw Error(status, temper_last_error());
}

namespace error_detail {

// A zero byte would cut the string short in silence.
inline const char* c_string(const std::string& text) {
  if (text.find('\0') != std::string::npos) throw Error(TEMPER_INVALID_ARGUMENT, "a string holds a zero byte");
  return text.c_str();
}

}  // namespace error_detail
}  // namespace temper::inline v1
