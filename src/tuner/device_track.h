#pragma once

#include <memory>
#include <vector>

#include "dispatch/backend.h"
#include "tuner/race.h"

namespace temper::tune {

// Plans that hold copies of one operator, compiled for each choice. Every run takes the next plan, whichever choice it
// is for, so that a sample can be far shorter than the round of operands which keeps the caches cold.
class DeviceTrack final : public Track {
 public:
  static constexpr double kSampleSeconds = 0.00015;  // What a sample should last.

  DeviceTrack(Backend& backend, std::span<const Plan> plans, std::span<const Choice> choices);

  double sample(size_t candidate) override;
  // Decode rows must have the default's bits, and other rows its values within rounding.
  bool agrees_with_default(size_t candidate) override;
  void pause(double seconds) override;
  double seconds_spent() const override { return seconds_spent_; }

 private:
  Program& program(size_t candidate, size_t plan);
  double run_next(size_t candidate);
  std::vector<std::byte> output_of(size_t candidate);

  Backend& backend_;
  std::span<const Plan> plans_;
  std::span<const Choice> choices_;
  Operands checked_;                                // Of the first plan's last operator.
  std::vector<std::unique_ptr<Program>> programs_;  // [choice, plan], compiled when first needed.
  std::vector<bool> warm_;
  size_t turn_ = 0;
  double seconds_spent_ = 0;
  std::vector<std::byte> expected_;  // Empty until it is needed.
  std::vector<std::byte> state_;     // What the operator both reads and writes, as the default found it.
};

}  // namespace temper::tune
