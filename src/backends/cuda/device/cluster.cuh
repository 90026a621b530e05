#pragma once

// The blocks of a cluster run together, and can read each other's shared memory. Only Hopper launches clusters; see
// Grid::cluster_blocks.

#include "backends/cuda/device/thread.cuh"

#if TEMPER_HOPPER
namespace temper::cuda {

// Every thread of the cluster arrives, and later waits. What it wrote before it arrived is visible after the wait.
TEMPER_DEVICE_INLINE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
// An arrival that publishes nothing, and so need not wait for earlier stores.
TEMPER_DEVICE_INLINE void arrive_in_cluster_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
TEMPER_DEVICE_INLINE void wait_for_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Another block's copy of a shared variable. That block must not have ended.
template <class T>
TEMPER_DEVICE_INLINE T* in_block(int rank, T* shared) {
  return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
}

}  // namespace temper::cuda
#endif
