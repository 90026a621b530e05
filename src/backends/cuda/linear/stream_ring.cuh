#pragma once

// The ring of bytes through which one warp feeds a team of stream_kernel.cuh. A stage is a run of tiles of any format.
// Stages take the ring's slots in turn, and a slot says all that the team needs to know, so that it works nothing out.

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/crew.cuh"
#include "backends/cuda/linear/stream_params.h"

namespace temper::cuda {

// All of the teams.
TEMPER_DEVICE_INLINE Crew<2> workers() { return {kStreamWorkers}; }

constexpr unsigned kRingSlots = 8;

// For the barrier of the stage that is number `index` of all.
TEMPER_DEVICE_INLINE void wait(Barrier (&barriers)[kRingSlots], unsigned index) {
  barriers[index % kRingSlots].wait(index / kRingSlots % 2);
}

// Offsets are in bytes.
struct alignas(16) Stage {
  int offset;       // In shared memory.
  int x_offset;     // Of its first tile's columns, in a token's row.
  int sums_offset;  // Where the strands' sums go if it ends a line, or else negative.
  int16_t tiles;
  int16_t ends_batch;
};

struct RingSlots {
  static TEMPER_DEVICE_INLINE RingSlots& of(int team) {
    return reinterpret_cast<RingSlots*>(dynamic_shared_memory())[team];
  }

  // One warp.
  TEMPER_DEVICE_INLINE void init() {
    if (lane_index() < kRingSlots) {
      filled[lane_index()].init(kWarpCopyArrivals);
      drained[lane_index()].init(kStrands);
    }
    fence_shared_for_async();
  }

  Barrier filled[kRingSlots];
  Barrier drained[kRingSlots];
  Stage stages[kRingSlots];
};
static_assert(kStreamTeams * sizeof(RingSlots) <= kStreamWorkOffset);

// A whole warp. A lane keeps track of a slot, so that all stages in the way of a new one are found at once.
class RingWriter {
 public:
  TEMPER_DEVICE_INLINE RingWriter(RingSlots& slots, int start, int bytes)
      : slots_(slots), start_(start), bytes_(bytes) {}

  // Keeps at most `in_flight` stages on their way. One for each team is about enough to keep memory busy, and more
  // would stand in the queues ahead of the loads and stores that the whole step is waiting for.
  TEMPER_DEVICE_INLINE void send(const std::byte* source, int bytes, Stage stage, unsigned in_flight) {
    const unsigned slot = sent_ % kRingSlots;
    if (offset_ + bytes > bytes_) {
      own_distance_ += bytes_ - offset_;
      offset_ = 0;
    }
    own_distance_ += bytes;
    const bool may_stay = lane_index() < min(sent_, kRingSlots) && lane_index() != slot && own_distance_ <= bytes_;
    const unsigned staying = __popc(__ballot_sync(kAllLanes, may_stay));
    if (staying < sent_) wait(slots_.drained, sent_ - staying - 1);
    if (in_flight <= staying) wait(slots_.filled, sent_ - in_flight);

    stage.offset = start_ + offset_;
    slots_.stages[slot] = stage;
    warp_copy<Reuse::Never>(dynamic_shared_memory() + stage.offset, source, bytes, slots_.filled[slot]);
    offset_ += bytes;
    own_distance_ = lane_index() == slot ? bytes : min(own_distance_, bytes_ + 1);
    ++sent_;
  }

 private:
  RingSlots& slots_;
  int start_;
  int bytes_;
  int offset_ = 0;
  unsigned sent_ = 0;
  int own_distance_ = 0;  // Round the ring, from the start of the stage in this lane's slot to the end of the newest.
};

// Every warp of a team takes every one of its stages.
class RingReader {
 public:
  TEMPER_DEVICE_INLINE explicit RingReader(RingSlots& slots) : slots_(slots) {}

  TEMPER_DEVICE_INLINE Stage front() const {
    wait(slots_.filled, taken_);
    return slots_.stages[taken_ % kRingSlots];
  }

  TEMPER_DEVICE_INLINE void pop() {
    __syncwarp();
    if (lane_index() == 0) slots_.drained[taken_ % kRingSlots].arrive();
    ++taken_;
  }

 private:
  RingSlots& slots_;
  unsigned taken_ = 0;
};

}  // namespace temper::cuda
