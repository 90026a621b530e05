#include "api/boundary.h"

#include <cstdlib>

#include "core/log.h"
#include "text/unicode.h"

namespace temper::api {
namespace {

constexpr const char* kNoMemory = "the host is out of memory";
constexpr size_t kMaxOptionsBytes = 4096;

thread_local std::string message;
thread_local const char* last_error = "";

// Messages quote names from files, which may hold anything.
temper_status record(temper_status status, const char* text) noexcept {
  try {
    std::string bytes = text;
    message = take_characters(bytes, /*final=*/true);
    std::ranges::replace_if(message, [](unsigned char letter) { return letter < ' '; }, ' ');
    last_error = message.c_str();
  } catch (...) {
    last_error = kNoMemory;
  }
  return status;
}

}  // namespace

temper_status record_failure() noexcept {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return record(TEMPER_INVALID_ARGUMENT, error.what());
  } catch (const OutOfMemory& error) {
    return record(TEMPER_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return record(TEMPER_OUT_OF_MEMORY, kNoMemory);
  } catch (const std::runtime_error& error) {
    return record(TEMPER_FAILED, error.what());
  } catch (const std::exception& error) {
    return record(TEMPER_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(TEMPER_INTERNAL_ERROR, "internal error: an unknown exception");
  }
}

void require_range(int64_t value, int64_t lowest, int64_t highest, const char* name) {
  require_argument(value >= lowest && value <= highest, "{} is {}; it must be from {} to {}", name, value, lowest,
                   highest);
}

void require_flags(uint64_t flags, uint64_t known) {
  require_argument((flags & ~known) == 0, "this function has no flag {:#x}", flags & ~known);
}

void require_known_options(const void* options, size_t size, size_t known_size, const char* name) {
  require_argument(size >= sizeof(size_t) && size <= kMaxOptionsBytes && size % sizeof(size_t) == 0,
                   "the struct_size of {0} is {1}: call {0}_init first", name, size);
  const auto unknown = std::span(static_cast<const char*>(options), size).subspan(std::min(size, known_size));
  require_argument(std::ranges::all_of(unknown, [](char byte) { return byte == 0; }),
                   "{} sets an option that Temper {} lacks", name, temper_version());
}

}  // namespace temper::api

const char* temper_last_error() { return temper::api::last_error; }

const char* temper_version() { return TEMPER_VERSION; }

void temper_free(void* memory) { std::free(memory); }

temper_status temper_set_log_level(temper_log_level level) {
  using namespace temper;
  return api::guard([&] {
    constexpr LogLevel kLevels[] = {LogLevel::Debug, LogLevel::Info, LogLevel::Warning, LogLevel::Silent};
    api::require_argument(level >= 0 && level < std::ssize(kLevels), "there is no log level {}", level);
    set_log_level(kLevels[level]);
  });
}
