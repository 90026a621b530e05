#pragma once

#include <span>

#include "backends/cuda/builder.h"
#include "backends/cuda/linear/stream_params.h"

namespace temper::cuda {

// One launch of stream_kernel.cuh, which neighbouring operators join for as long as they fit.
class Chain {
 public:
  // What jobs need of their launch.
  struct Needs {
    int token_tiles = 1;
    int work_bytes = 0;   // For x and sums.
    int stage_bytes = 0;  // The longest.

    int least_shared_bytes() const { return kStreamWorkOffset + work_bytes + kStreamTeams * stage_bytes; }
  };

  // Adds jobs that run side by side, once all earlier ones have ended. If the first is a down projection, the others
  // wait for it before they finish. Their blocks must not outnumber the multiprocessors.
  static void add(Builder& builder, std::span<const StreamJob> jobs, const Needs& needs);
  // Returns false if there is no chain to join, and the norm must have a launch of its own.
  static bool add_norm(Builder& builder, const NormParams& norm, int64_t rows);

 private:
  bool takes(const Gpu& gpu, size_t jobs, const Needs& needs) const;
  void launch(const Gpu& gpu);

  StreamParams params_{};
  Needs needs_;
  int blocks_ = 0;
  int neighbour_bytes_ = 0;  // The shared memory of the launch before this one.
};

// The shared memory that a block of a chain may have.
inline int stream_room(const Gpu& gpu) { return gpu.shared_bytes - kStaticSharedBytes; }

}  // namespace temper::cuda
