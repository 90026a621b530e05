#include "dispatch/copy_layout.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace temper {

CopyLayout CopyLayout::of(std::span<const int64_t> extents, std::span<const int64_t> source_strides,
                          std::span<const int64_t> target_strides) {
  constexpr int64_t kLeastTransposedExtent = 8;  // Narrower tiles would be mostly empty.
  std::vector<Axis> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] > 1) axes.push_back({extents[i], source_strides[i], target_strides[i]});
  }
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.target_stride); });

  CopyLayout layout;
  for (const Axis& axis : axes) {
    Axis& last = layout.axes[std::max(layout.rank - 1, 0)];
    const bool continues = layout.rank > 0 && axis.source_stride == last.extent * last.source_stride &&
                           axis.target_stride == last.extent * last.target_stride;
    if (continues) {
      last.extent *= axis.extent;
    } else {
      layout.axes[layout.rank++] = axis;
    }
  }
  Axis* const end = layout.axes + layout.rank;
  Axis* const dense = std::ranges::find(layout.axes, end, 1, &Axis::source_stride);
  layout.transposes =
      dense != layout.axes && dense != end && std::min(dense->extent, layout.axes[0].extent) >= kLeastTransposedExtent;
  if (layout.transposes) std::swap(*dense, layout.axes[1]);
  return layout;
}

int64_t CopyLayout::count_from(int first) const {
  int64_t count = 1;
  for (int axis = first; axis < rank; ++axis) count *= axes[axis].extent;
  return count;
}

}  // namespace temper
