#pragma once

// What compiled kernels and the fiber runtime share. It compiles as C++ and as C++ for OpenCL.

extern "C" {

// Where the lanes of a simdgroup meet. Two are used in turn, so that one wait serves each operation: no lane can
// start to write one while another still reads it.
struct EmuExchange {
  alignas(64) unsigned char lanes[32 * 16];  // A value for each lane.
};

// A lane's share of a simdgroup matrix.
struct EmuShare {
  float elements[2];
  unsigned pending;  // 0, or 1 + the index of the first queued product that adds to the matrix.
};

// Products of simdgroup matrices do not wait. They are queued, and all done when the lanes next meet.
struct EmuProduct {
  alignas(64) float a[8][8];
  float b[8][8];
  unsigned pending;  // Of the matrix that it adds to. Only the product that this names uses the rest.
  alignas(64) float sums[8][8];
  EmuShare* owners[32];  // Of each two neighbouring sums.
};
enum EmuLimit { kEmuQueueLength = 128 };

// Describes the thread that is running.
struct EmuThread {
  unsigned lane;
  unsigned simdgroup;
  unsigned arrives_last;  // Of its simdgroup: the others have written the exchange.
  unsigned queued;        // Products, since the lanes last met.
  EmuExchange* exchange;
  unsigned threadgroup_position[3];
  unsigned threadgroup_size;
  void* buffers[31];
  void* threadgroup_memory;
};

enum EmuWait { kEmuExit, kEmuThreadgroupBarrier, kEmuSimdgroupBarrier, kEmuShuffle, kEmuReduce, kEmuMultiply };

extern EmuThread emu_thread;
extern EmuProduct emu_products[kEmuQueueLength];

// Returns when the thread's simdgroup, or for the first two kinds its threadgroup, has come to the same place.
void emu_wait(EmuWait kind, int line);
}
