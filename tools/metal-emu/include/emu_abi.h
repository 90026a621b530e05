#pragma once

// What compiled kernels and the fiber runtime share. It compiles as C++ and as C++ for OpenCL.

extern "C" {

// Where the lanes of a simdgroup meet. Two are used in turn, so that one wait serves each operation: no lane can
// start to write one while another still reads it.
struct EmuExchange {
  alignas(64) unsigned char lanes[32 * 16];  // A value for each lane.
  alignas(64) float matrices[4][8][8];       // a, b, c and the result.
};

// Describes the thread that is running.
struct EmuThread {
  unsigned lane;
  unsigned simdgroup;
  unsigned arrives_last;  // Of its simdgroup: the others have written the exchange.
  EmuExchange* exchange;
  unsigned threadgroup_position[3];
  unsigned threadgroup_size;
  void* buffers[31];
  void* threadgroup_memory;
};

enum EmuWait { kEmuExit, kEmuThreadgroupBarrier, kEmuSimdgroupBarrier, kEmuShuffle, kEmuReduce, kEmuMultiply };

extern EmuThread emu_thread;

// Returns when the thread's simdgroup, or for the first two kinds its threadgroup, has come to the same place.
void emu_wait(EmuWait kind, int line);
}
