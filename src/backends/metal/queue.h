#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "backends/metal/device.h"

namespace temper::metal {

class Memory;

// The start of an operand. Its Metal buffer is looked up at each run, since growing memory replaces it.
struct Binding {
  const Memory* memory = nullptr;
  int64_t offset = 0;
};

// One dispatch, ready to encode.
struct Command {
  Id pipeline = nullptr;
  Size threadgroups;
  int threads = 0;
  int64_t threadgroup_bytes = 0;
  std::vector<std::byte> arguments;  // Buffer 0.
  std::vector<Binding> bindings;     // Buffers 1 and up.
  bool after_barrier = false;        // Otherwise it may run beside the commands before it.
  double flops = 0;
};

class Queue {
 public:
  explicit Queue(const Device& device);
  ~Queue() { drain(); }

  // Encodes and commits the commands. They start after all that were submitted before.
  void submit(std::span<const Command> commands);
  // Waits for everything submitted, and throws if any of it failed. Returns the seconds that it took the GPU.
  double wait();
  // Waits, and leaves any failure for the next wait() to report.
  void drain();

  // From macOS 15, keeps a buffer wired between steps. Older systems unwire it when the GPU idles.
  void keep_resident(Id buffer);
  void forget(Id buffer);

 private:
  void commit(std::span<const Command> commands);
  void retire_oldest();

  const Api& api_;
  Ref residency_;
  bool residency_changed_ = false;
  Ref queue_;
  std::deque<Ref> in_flight_;
  std::string failure_;
  double start_seconds_ = 0;  // Of the first command buffer since the last wait, or 0.
  double end_seconds_ = 0;
};

}  // namespace temper::metal
