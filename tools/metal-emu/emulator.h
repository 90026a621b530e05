#pragma once

// A fake Metal device. It checks each call against Metal's rules, and runs the kernels on fibers.

#include <cstdint>
#include <memory>

#include "backends/metal/objc.h"
#include "dispatch/backend.h"
#include "metal-emu/fibers.h"

namespace temper::emu {

struct Settings {
  int family = 9;  // Apple9.
  Order order = Order::Forward;
  int macos = 15;               // Before 15 there are no residency sets or math modes.
  int pipeline_threads = 1024;  // That a pipeline allows a threadgroup.
  int64_t max_buffer_bytes = int64_t{12} << 30;
  int64_t working_set_bytes = int64_t{16} << 30;
  int failing_command_buffer = -1;  // Counting commits from 0.
};

// What the host has asked of the device so far.
struct Counters {
  int command_buffers = 0;
  int dispatches = 0;
  int barriers = 0;
  int pipelines = 0;
  int64_t viewed_bytes = 0;  // Of buffers that were made without a copy.
};

// `counters` is optional, and must outlive all that the runtime makes.
std::unique_ptr<metal::Runtime> make_runtime(const Settings& settings, Counters* counters = nullptr);

// The Metal back end, on that device.
std::unique_ptr<Backend> open_emulator(const Settings& settings, Counters* counters = nullptr);

}  // namespace temper::emu
