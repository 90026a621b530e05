#pragma once

// Values for a property. RapidCheck records each draw, and shrinks a failure towards the low ends of their ranges.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstdint>
#include <iterator>

namespace temper {

inline int64_t draw(int64_t least, int64_t most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<int64_t>(least, most + 1));
}

template <class Items>
auto draw_from(const Items& items) {
  return items[draw(0, std::ssize(items) - 1)];
}

}  // namespace temper
