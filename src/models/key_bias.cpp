#include "models/key_bias.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"

namespace temper {

// A block's codes span its largest element, while the part of a key that depends on the token is of the order of 1.
void warn_of_key_bias(const Checkpoint& checkpoint, DType key_type) {
  constexpr float kLargestHarmlessStep = 2;
  if (!is_quantized(key_type)) return;
  float largest = 0;
  for (const Weight& tensor : checkpoint.tensors) {
    if (!tensor->name.ends_with(".attn_k.bias")) continue;
    for (const float element : floats_of(*tensor)) largest = std::max(largest, std::abs(element));
  }
  const float steps = key_type == DType::Q8_0 ? 127 : key_type == DType::Q5_0 || key_type == DType::Q5_1 ? 16 : 8;
  if (largest / steps <= kLargestHarmlessStep) return;
  log_warning(
      "this model's keys have a bias of up to {:.0f}, beside which a {} cache keeps little of them; use -ctk {}",
      largest, name_of(key_type), largest / 127 <= kLargestHarmlessStep ? "q8_0" : "f16");
}

}  // namespace temper
