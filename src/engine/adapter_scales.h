#pragma once

#include <cstddef>
#include <vector>

namespace temper {

constexpr float kMaxAdapterScale = 1e4;  // Of either sign.

// How strongly a sequence uses each of its model's adapters, in the order they were loaded. The default uses none.
// Cached keys and values serve only sequences whose scales are equal.
class AdapterScales {
 public:
  AdapterScales() = default;
  // Adapters past the end have the scale 0. Throws for a scale past the limit.
  explicit AdapterScales(std::vector<float> scales);

  float operator[](size_t adapter) const { return adapter < scales_.size() ? scales_[adapter] : 0; }
  size_t size() const { return scales_.size(); }  // Up to the last adapter in use.
  bool any() const { return !scales_.empty(); }

  bool operator==(const AdapterScales&) const = default;

 private:
  std::vector<float> scales_;  // With no trailing zero.
};

}  // namespace temper
