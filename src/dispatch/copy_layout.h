#pragma once

#include <cstdint>
#include <span>

namespace temper {

// A copy between two tensors of one shape, over as few axes as their strides allow. Strides count elements.
struct CopyLayout {
  static constexpr int kMaxAxes = 6;

  struct Axis {
    int64_t extent = 1;
    int64_t source_stride = 0;
    int64_t target_stride = 0;
  };

  static CopyLayout of(std::span<const int64_t> extents, std::span<const int64_t> source_strides,
                       std::span<const int64_t> target_strides);

  // The product of the extents from this axis outwards.
  int64_t count_from(int first) const;

  int rank = 0;
  Axis axes[kMaxAxes];      // From the target's innermost outwards. Those past `rank` have one element.
  bool transposes = false;  // Then the source's neighbours in memory lie along axes[1].
};

}  // namespace temper
