#include "engine/adapter_scales.h"

#include <cmath>

#include "core/error.h"

namespace temper {

AdapterScales::AdapterScales(std::vector<float> scales) : scales_(std::move(scales)) {
  for (const float scale : scales_) {
    require(std::abs(scale) <= kMaxAdapterScale, "an adapter's scale is {0}; it must be finite, from -{1} to {1}",
            scale, kMaxAdapterScale);
  }
  while (!scales_.empty() && scales_.back() == 0) scales_.pop_back();
}

}  // namespace temper
