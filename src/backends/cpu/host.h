#pragma once

// What the operating system says about this machine. A container's limits count.

#include <cstdint>
#include <string>

namespace temper::cpu {

std::string processor_name();

// Physical cores that this process may use. On Apple silicon, the performance cores.
int usable_cores();

int64_t total_memory_bytes();

// What can be had without swapping, by dropping cached files if need be.
int64_t available_memory_bytes();

#ifndef __APPLE__

struct GroupLimits {
  int64_t cores = INT64_MAX;
  int64_t memory_bytes = INT64_MAX;
  int64_t available_bytes = INT64_MAX;  // A group's limit less what its processes hold, cached files aside.
  bool operator==(const GroupLimits&) const = default;
};

// What Linux's control groups allow this process, going by the /proc and /sys under `root`.
GroupLimits group_limits(const std::string& root = "");

#endif

}  // namespace temper::cpu
