#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace temper::emu {

struct CompiledKernel {
  std::string_view name;
  void (*entry)();          // Runs one thread, as emu_thread describes it.
  uint32_t device_buffers;  // A bit for each index.
  uint32_t constant_buffers;
  bool has_threadgroup_memory;
};

// A .metal file that the build compiled for the host.
struct CompiledLibrary {
  uint64_t fingerprint;  // Of its source.
  std::vector<CompiledKernel> kernels;
  std::vector<int*> constants;  // Its function constants, by index.
};

// bind.py defines one of these for each library.
struct LibraryRegistration {
  explicit LibraryRegistration(CompiledLibrary library);
};

// Null unless exactly this source was compiled.
const CompiledLibrary* find_library(std::string_view source);

}  // namespace temper::emu
