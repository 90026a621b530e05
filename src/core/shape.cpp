#include "core/shape.h"

#include <algorithm>

#include "core/error.h"

namespace temper {

Shape::Shape(std::span<const int64_t> extents) : rank_(static_cast<int>(extents.size())) {
  require(extents.size() <= kMaxRank, "a tensor has {} axes; at most {} are supported", extents.size(), kMaxRank);
  std::ranges::copy(extents, extents_.begin());
  int64_t room = int64_t{1} << 56;  // Leaves byte counts far from overflow.
  for (const int64_t extent : extents) {
    if (extent < 0 || extent > room) fail("the tensor shape {} is out of range", str());
    room /= std::max<int64_t>(extent, 1);
  }
}

int64_t Shape::operator[](int axis) const {
  TEMPER_ASSERT(axis >= -rank_ && axis < rank_);
  return extents_[axis < 0 ? axis + rank_ : axis];
}

int64_t Shape::rows() const {
  int64_t product = 1;
  for (int axis = 0; axis + 1 < rank_; ++axis) product *= extents_[axis];
  return product;
}

std::string Shape::str() const {
  std::string text = "[";
  for (int axis = 0; axis < rank_; ++axis) text += (axis > 0 ? ", " : "") + std::to_string(extents_[axis]);
  return text + ']';
}

}  // namespace temper
