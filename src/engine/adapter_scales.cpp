#include "engine/adapter_scales.h"

#include <cmath>

#include "core/error.h"

namespace temper {

AdapterScales::AdapterScales(std::vector<float> scales) : scales_(std::move(scales)) {
  for (const float scale : scales_) {
    require(std::isfinite(scale), "an adapter's scale is {}; it must be finite", scale);
  }
  while (!scales_.empty() && scales_.back() == 0) scales_.pop_back();
}

}  // namespace temper
