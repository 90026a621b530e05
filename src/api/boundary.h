#pragma once

// What a function of the C API needs to take its arguments and to report its failures.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

#include "core/error.h"
#include "temper/status.h"

namespace temper::api {

// Becomes TEMPER_INVALID_ARGUMENT. Any other Error becomes TEMPER_FAILED.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

template <class... Args>
void require_argument(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw InvalidArgument(fmt::vformat(format, fmt::make_format_args(args...)));
}

void require_range(int64_t value, int64_t lowest, int64_t highest, const char* name);
void require_flags(uint64_t flags, uint64_t known);

// Calls code of the layers below whose only Errors are refusals of the caller's arguments.
template <class Check>
decltype(auto) checking_arguments(Check check) {
  try {
    return check();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    throw InvalidArgument(error.what());
  }
}

// Keeps the message of the exception in flight for temper_last_error, and returns its status.
temper_status record_failure() noexcept;

// The whole body of a C function: `return guard([&] { ... });`
template <class Body>
temper_status guard(Body body) noexcept {
  try {
    body();
    return TEMPER_OK;
  } catch (...) {
    return record_failure();
  }
}

template <class T>
T& not_null(T* pointer, const char* name) {
  require_argument(pointer != nullptr, "{} is null", name);
  return *pointer;
}

template <class T>
std::span<T> array_of(T* first, size_t count, const char* name) {
  require_argument(first != nullptr || count == 0, "{} is null, but has a size of {}", name, count);
  return {first, count};
}

// A place for a result, which stays null or zero if the call fails.
template <class T>
T& cleared(T* result, const char* name) {
  return not_null(result, name) = {};
}

// For temper_free to free. A zero follows the values.
template <class T>
T* copy_for_caller(std::span<const T> values) {
  auto* copy = static_cast<T*>(std::calloc(values.size() + 1, sizeof(T)));
  if (copy == nullptr) throw std::bad_alloc();
  std::ranges::copy(values, copy);
  return copy;
}

// A struct of options starts with `size_t struct_size` and grows only at its end, where it may have no padding: a
// caller built with older headers passes a shorter one, and one built with newer headers a longer one.

template <class Options>
void init_options(Options* options, size_t size, const Options& defaults) noexcept {
  if (options == nullptr || size < sizeof(size_t)) return;
  std::memset(options, 0, size);
  std::memcpy(options, &defaults, std::min(size, sizeof(Options)));
  options->struct_size = size;
}

// Refuses a size that no version has, and options that this one does not know unless they are zero.
void require_known_options(const void* options, size_t size, size_t known_size, const char* name);

// What the caller lacks is taken from `defaults`, as is everything if `given` is null.
template <class Options>
Options read_options(const Options* given, Options defaults, const char* name) {
  if (given == nullptr) return defaults;
  require_known_options(given, given->struct_size, sizeof(Options), name);
  std::memcpy(&defaults, given, std::min(given->struct_size, sizeof(Options)));
  return defaults;
}

}  // namespace temper::api
