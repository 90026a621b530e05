#include "ops/turns.h"

#include <cmath>
#include <tuple>

#include "ops/reference_memory.h"

namespace temper {

void normalise_head(std::span<double> head, std::span<const double> gains, double epsilon) {
  if (gains.empty()) return;
  const double scale = 1 / std::sqrt(dot(head, head) / head.size() + epsilon);
  for (size_t i = 0; i < head.size(); ++i) head[i] *= scale * gains[i];
}

Turns turns_at(int32_t position, std::span<const double> frequencies, double magnitude) {
  Turns turns;
  for (const double frequency : frequencies) {
    const double angle = static_cast<float>(position) * static_cast<float>(frequency);
    turns.emplace_back(std::cos(angle) * magnitude, std::sin(angle) * magnitude);
  }
  return turns;
}

void turn(std::span<double> head, const Turns& turns, RopePairing pairing) {
  for (size_t pair = 0; pair < turns.size(); ++pair) {
    double& first = head[pairing == RopePairing::Adjacent ? 2 * pair : pair];
    double& second = head[pairing == RopePairing::Adjacent ? 2 * pair + 1 : pair + turns.size()];
    const auto [cosine, sine] = turns[pair];
    std::tie(first, second) = std::pair(first * cosine - second * sine, first * sine + second * cosine);
  }
}

}  // namespace temper
