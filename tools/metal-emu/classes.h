#pragma once

// The fake's classes that more than one of its files knows.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/metal/api.h"
#include "metal-emu/emulator.h"
#include "metal-emu/guarded_memory.h"
#include "metal-emu/objects.h"

namespace temper::emu {

using metal::Integer;
using metal::UInteger;

constexpr UInteger kThreadgroupMemoryBytes = 32768;

struct String final : Object {
  explicit String(std::string value) : text(std::move(value)) {}
  std::string text;
};

struct Failure final : Object {  // An NSError.
  explicit Failure(std::string value) : description(std::move(value)) {}
  std::string description;
};

struct Device final : Object {
  Device(const Settings& given, Counters* shared) : settings(given), counters(shared ? *shared : own_counters) {}

  Settings settings;
  Counters own_counters;
  Counters& counters;
  int64_t allocated_bytes = 0;
};

struct Buffer final : Object {
  // With null `pages`, it has memory of its own.
  Buffer(Device& owner, void* pages, UInteger bytes);
  ~Buffer() override { device->allocated_bytes -= static_cast<int64_t>(length); }

  Held<Device> device;
  std::optional<GuardedMemory> memory;
  std::byte* contents;
  UInteger length;
};

struct Pipeline final : Object {
  Pipeline(Dispatch given, int threads) : specialised(std::move(given)), max_threads(threads) {}

  Dispatch specialised;  // Its library, kernel and constants.
  UInteger max_threads;
};

// Queues, command buffers, encoders and residency sets.
void add_command_methods(Methods& methods);

}  // namespace temper::emu
