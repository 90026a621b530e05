#include "engine/speculation/mtp_drafter.h"

namespace temper {

void MtpDrafter::draft(std::span<const Order> orders) {
  entries_.clear();
  for (const auto& [job, count] : orders) {
    entries_.push_back(
        {.sequence = &*job->sequence, .token = job->tokens.back(), .count = count, .sampler = job->draft_sampler});
  }
  auto guess = engine_.draft(entries_).begin();
  for (const auto& [job, count] : orders) {
    job->draft.insert(job->draft.end(), guess, guess + count);
    guess += count;
  }
}

}  // namespace temper
