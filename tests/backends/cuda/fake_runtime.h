#pragma once

// Takes the place of the CUDA runtime, so that the back end's host code can plan for cards that are not there. Nothing
// runs: device memory is only addresses, and a launch is held to the card's limits and dropped.

#include <cstdint>

namespace temper::cuda {

struct FakeCard {
  const char* name;
  int capability;  // 86 for 8.6.
  int multiprocessors;
  int shared_kilobytes;  // The most for one block.
};

void insert_fake_card(const FakeCard& card);
int64_t fake_launches();  // Those accepted since.

}  // namespace temper::cuda
