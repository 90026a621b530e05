#pragma once

// Copies from global to shared memory that run while the warp goes on, and the barriers that they complete on.

#include "backends/cuda/device/thread.cuh"

namespace temper::cuda {

// An mbarrier in shared memory. A phase ends when its arrivals, and the bytes announced to it, have all come.
class Barrier {
 public:
  TEMPER_DEVICE_INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  TEMPER_DEVICE_INLINE void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address()) : "memory");
  }

  // Waits for the end of the phase with this parity. On a new barrier, parity 1 returns at once.
  TEMPER_DEVICE_INLINE void wait(uint32_t parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again:\n"
#if TEMPER_HOPPER
        "mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
#else
        "mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
#endif
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

#if TEMPER_HOPPER
  TEMPER_DEVICE_INLINE void expect(int bytes) {
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  TEMPER_DEVICE_INLINE void arrive_and_expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
#endif

  TEMPER_DEVICE_INLINE uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

// A place in a ring of stages, with the parity of the lap for their barriers.
struct RingCursor {
  int stage = 0;
  uint32_t parity = 0;

  TEMPER_DEVICE_INLINE void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

// Orders this thread's writes to shared memory, new barriers included, before what the copy engine and wgmma do there.
TEMPER_DEVICE_INLINE void fence_shared_for_async() {
#if TEMPER_HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

TEMPER_DEVICE_INLINE void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Asks L2 for a run of bytes. It reads nothing into the block, so it is safe before wait_for_inputs().
TEMPER_DEVICE_INLINE void prefetch_bytes([[maybe_unused]] const void* source, [[maybe_unused]] int bytes) {
#if TEMPER_HOPPER
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
#endif
}

// Data that is read once should leave L2 first, and not push activations out.
enum class Reuse { Likely, Never };

#if TEMPER_HOPPER
// One thread hands a run of bytes to the copy engine. Addresses and length are multiples of 16.
template <Reuse kReuse = Reuse::Likely>
TEMPER_DEVICE_INLINE void copy_bulk(void* target, const void* source, int bytes, Barrier& barrier) {
  uint64_t policy;
  if constexpr (kReuse == Reuse::Never) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
      :
      : "r"(shared_address(target)), "l"(source), "r"(bytes), "r"(barrier.address()), "l"(policy)
      : "memory");
}

// One thread copies the box of a two-dimensional tensor map that starts at (row, column).
TEMPER_DEVICE_INLINE void copy_box(void* target, const void* tensor_map, int row, int column, Barrier& barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
               :
               : "r"(shared_address(target)), "l"(tensor_map), "r"(column), "r"(row), "r"(barrier.address())
               : "memory");
}
#endif

// One thread copies 16 bytes, or writes zeros if `present` is false.
TEMPER_DEVICE_INLINE void copy_16(void* target, const void* source, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(target)), "l"(source), "r"(present ? 16 : 0)
               : "memory");
}

TEMPER_DEVICE_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPendingGroups>
TEMPER_DEVICE_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingGroups) : "memory");
}

// The arrivals that one warp_copy() makes on its barrier.
constexpr int kWarpCopyArrivals = TEMPER_HOPPER ? 1 : kWarpLanes;

// A whole warp copies a run of bytes, in the best way that the chip has.
template <Reuse kReuse>
TEMPER_DEVICE_INLINE void warp_copy(std::byte* target, const std::byte* source, int bytes, Barrier& barrier) {
#if TEMPER_HOPPER
  if (lane_index() == 0) {
    barrier.arrive_and_expect(bytes);
    copy_bulk<kReuse>(target, source, bytes, barrier);
  }
#else
  for (int offset = 16 * lane_index(); offset < bytes; offset += 16 * kWarpLanes)
    copy_16(target + offset, source + offset);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier.address()) : "memory");
#endif
}

}  // namespace temper::cuda
