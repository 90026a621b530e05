#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace temper {

// A failure that the user can act on. The message is one line and names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A device or the host has too little memory for the request.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

namespace detail {
[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args args);
[[noreturn]] void throw_broken_invariant(const char* condition, const char* file, int line);
}  // namespace detail

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  detail::throw_error(format, fmt::make_format_args(args...));
}

// Validates input at a boundary. The arguments are evaluated even when the condition holds.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) detail::throw_error(format, fmt::make_format_args(args...));
}

}  // namespace temper

// Guards an internal invariant, in every build. Throws std::logic_error: a library never aborts.
#define TEMPER_ASSERT(condition) \
  ((condition) ? void() : ::temper::detail::throw_broken_invariant(#condition, __FILE__, __LINE__))
