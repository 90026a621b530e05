#pragma once

#include <unordered_map>
#include <vector>

#include "engine/speculation/drafter.h"

namespace temper {

// Finds where a job's latest tokens occurred before, and guesses what followed them there. It suits replies that
// quote, such as an edited text, and costs next to nothing.
class NgramDrafter final : public Drafter {
 public:
  explicit NgramDrafter(int64_t vocabulary) : vocabulary_(vocabulary) {}

  int64_t vocabulary() const override { return vocabulary_; }
  Offer offer(const Job& job) override;
  void draft(std::span<const Order> orders) override;
  void forget(const Job& job) override { indexes_.erase(&job); }

 private:
  // Chains of the places that follow the same pair of tokens, the latest first. Place 0 ends a chain.
  struct Index {
    std::vector<int32_t> latest;   // By the pair's hash.
    std::vector<int32_t> earlier;  // By place.
    int64_t source = 0;            // The place that the last offer would copy from.
    int64_t source_for = 0;        // The job's length at that offer.
  };

  int64_t vocabulary_;
  std::unordered_map<const Job*, Index> indexes_;
};

}  // namespace temper
