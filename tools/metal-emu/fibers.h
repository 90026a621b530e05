#pragma once

// Runs a dispatch on the calling thread: one threadgroup at a time, and one fiber for each of its threads. A fiber
// runs until it meets a barrier or a simdgroup function.

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "metal-emu/library.h"

namespace temper::emu {

// Of lanes, simdgroups, threadgroups, and the dispatches between two barriers. A race shows in one or the other.
enum class Order { Forward, Reverse };

struct Dispatch {
  const CompiledLibrary* library = nullptr;
  const CompiledKernel* kernel = nullptr;
  std::vector<int> constants;
  std::array<unsigned, 3> threadgroups{};
  unsigned threads = 0;  // A multiple of 32.
  size_t threadgroup_bytes = 0;

  struct Argument {
    void* address = nullptr;
    std::vector<std::byte> bytes;  // Instead of an address.
  };
  std::array<Argument, 31> arguments;
};

// Returns what went wrong, or nothing: an access outside its memory, a trap, or threads that part ways at a barrier.
std::string run(const Dispatch& dispatch, Order order);

}  // namespace temper::emu
