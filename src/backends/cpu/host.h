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

}  // namespace temper::cpu
