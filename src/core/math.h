#pragma once

#include <type_traits>

#include "core/portable.h"

namespace temper {

template <class T>
TEMPER_INLINE constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
TEMPER_INLINE constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace temper
