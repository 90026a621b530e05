#pragma once

#include <memory>
#include <vector>

#include "dispatch/backend.h"
#include "tuner/race.h"

namespace temper::tune {

// Copies of one operator, compiled once for each choice.
class DeviceTrack final : public Track {
 public:
  DeviceTrack(Backend& backend, const Plan& plan, std::span<const Choice> choices);

  double sample(size_t candidate) override;
  // Decode rows must have the default's bits, and other rows its values within rounding.
  bool agrees_with_default(size_t candidate) override;
  void pause(double seconds) override;

 private:
  std::vector<std::byte> output_of(size_t candidate);

  const Plan& plan_;
  Value out_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::vector<bool> warm_;
  std::vector<std::byte> expected_;  // Empty until it is needed.
};

}  // namespace temper::tune
