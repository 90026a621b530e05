#pragma once

// How a plan falls into runs of operators on one device each, and what passes between them. No memory is touched.

#include <map>
#include <span>
#include <vector>

#include "dispatch/scratch.h"
#include "engine/placement/placement.h"

namespace temper {

struct Cut {
  struct Part {
    int device = kHost;
    int first_op = 0;
    int end_op = 0;
    // Scratch tensors, by index. Each is sent once, and received once by each other device that reads it.
    std::vector<int32_t> received;
    std::vector<int32_t> sent;
  };

  Cut(const Plan& plan, std::span<const Site> sites);

  std::vector<Part> parts;
  // For each tensor, whether several parts use it. A device's scratch does not outlast a program, so it keeps such
  // tensors in an exchange buffer; and on their way to another they lie in the host's staging.
  std::vector<bool> is_exchanged;
  std::map<int, ScratchLayout> exchanges;
  ScratchLayout staging;
};

}  // namespace temper
