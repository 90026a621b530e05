#pragma once

#include <memory>
#include <string>

#include "backends/metal/api.h"

namespace temper::metal {

// The system's GPU, and what it allows.
struct Device {
  explicit Device(std::unique_ptr<Runtime> runtime);

  // The kernels need the simdgroup matrices and reductions that came with Apple7.
  bool usable() const { return family >= 7; }
  int64_t free_bytes() const;

  Api api;
  Ref handle;      // Null without a GPU.
  int family = 0;  // 7 for Apple7 (M1), and so on. 0 for anything older, or not Apple's.
  std::string name;
  std::string system_version;
  int64_t max_buffer_bytes = 0;
  int64_t max_threadgroup_bytes = 0;
  int64_t working_set_bytes = 0;
};

}  // namespace temper::metal
