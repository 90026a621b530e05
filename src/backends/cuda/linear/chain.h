#pragma once

#include <algorithm>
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

    Needs with(const Needs& other) const {
      return {other.token_tiles, std::max(work_bytes, other.work_bytes), std::max(stage_bytes, other.stage_bytes)};
    }
    int least_shared_bytes() const { return kStreamWorkOffset + work_bytes + kStreamTeams * stage_bytes; }
  };

  // Adds jobs that run side by side, once all earlier ones have ended. If the first is a down projection, the others
  // wait for it before they finish. Their blocks must not outnumber the multiprocessors.
  static void add(Builder& builder, std::span<const StreamJob> jobs, const Needs& needs);
  // A job with a block for each row. Returns false if there is no chain to join, and it must have a launch of its own.
  static bool add_rows(Builder& builder, StreamJob job, int64_t rows);

  // The shared memory that the open chain can leave for a kernel to start beside it. None if there is no chain.
  static int spare_bytes(Builder& builder);

  // Zeroed counters for a job, apart from the chain's own.
  static unsigned* counters(Builder& builder, int count) { return builder.counters(count + 1) + 1; }

 private:
  bool takes(const Gpu& gpu, size_t jobs, const Needs& needs) const;
  int spare_bytes(const Gpu& gpu) const;
  void launch(const Gpu& gpu);

  StreamParams params_{};
  Needs needs_;
  int blocks_ = 0;
  unsigned shares_ = 0;
  bool is_free_ = true;       // Of all its jobs.
  int neighbour_bytes_ = 0;   // The shared memory of the launch before this one.
  unsigned picks_ready_ = 0;  // The count at which its latest Route job has ended. Nothing else writes picks.
};

// The shared memory that a block of a chain may have.
inline int stream_room(const Gpu& gpu) { return gpu.shared_bytes - kStaticSharedBytes; }

// Completes a product job whose shares are dealt out: its batches, and its block's `x_rows` rows of x and its sums.
// `ranks` are those of its adapters.
Chain::Needs lay_out_shared(const Gpu& gpu, StreamJob& job, int x_rows, int64_t ranks);

// A block's time for its share, if memory keeps up.
double multiplying_microseconds(const StreamJob& job);

}  // namespace temper::cuda
