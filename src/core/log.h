#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace temper {

enum class LogLevel { Debug, Info, Warning, Silent };

// Messages at this level and above go to standard error. The default is Info.
void set_log_level(LogLevel level);

namespace detail {
void log(LogLevel level, fmt::string_view format, fmt::format_args args);
}

template <class... Args>
void log_debug(fmt::format_string<Args...> format, Args&&... args) {
  detail::log(LogLevel::Debug, format, fmt::make_format_args(args...));
}

template <class... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  detail::log(LogLevel::Info, format, fmt::make_format_args(args...));
}

template <class... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  detail::log(LogLevel::Warning, format, fmt::make_format_args(args...));
}

// "512 B", "1.50 GB": decimal units, as bandwidths are quoted.
std::string format_bytes(int64_t bytes);

}  // namespace temper
