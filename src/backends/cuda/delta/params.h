#pragma once

// ops/delta_net.h has the equations. On CUDA a head's matrix lies as [value][key], and kernels pad heads to kHeadSize.

#include <vector_types.h>

#include "backends/cuda/kernel.h"
#include "ops/delta_state.h"

namespace temper::cuda {

constexpr int kHeadSize = kMaxDeltaDim;

constexpr int kRecurrentThreads = 512;

constexpr int kChunkRows = 64;
constexpr int kChunkTiles = kChunkRows / 16;
constexpr int kHeadTiles = kHeadSize / 16;
constexpr int kTriangleTiles = kChunkTiles * (kChunkTiles + 1) / 2;
constexpr int kPrepareWarps = 12;
constexpr int kGatedNormThreads = 256;

enum Part { kQuery, kKey, kValue };

// A chunk's rows of one head, as f16. The padding staggers the banks of shared memory.
using HeadRows = uint16_t[kChunkRows][kHeadSize + 8];
// A 16 x 16 tile of f16, as the lanes of a warp hold it.
using PackedTile = uint4[kWarpLanes];

// What the scan needs of one chunk and key head.
struct alignas(16) KeyChunk {
  HeadRows parts[2];
};

// The same of one value head. The triangles are [row, earlier row], and their tiles lie row by row.
struct alignas(16) HeadChunk {
  PackedTile scores[kTriangleTiles];  // Query times key, times the decay between them.
  PackedTile solve[kTriangleTiles];   // Key times key likewise; on the diagonal, what takes errors to corrections.
  float from_start[kChunkRows];       // The decay from the start of the chunk, through each row.
  float to_end[kChunkRows];           // From after each row to the end.
};

struct ScanStage {
  KeyChunk key;
  HeadChunk head;
};

constexpr int kScanStages = 2;

struct DeltaParams {
  DeltaShape shape;
  Activations x;
  Activations out;
  const float* taps;
  const float* rates;
  const float* step_biases;
  const float* gain;
  float epsilon;
  const StateSpan* sequences;
  float* states;
  bool logged;
  bool states_ready;  // No earlier operator of the plan writes them, so they may be read while those still run.

  // Between the chunked kernels: [chunk][head].
  KeyChunk* key_chunks;
  HeadChunk* head_chunks;
  HeadRows* value_chunks;
};

Kernel<DeltaParams> recurrent_kernel(bool half_x);   // Grid: value heads, sequences.
Kernel<DeltaParams> prepare_kernel(bool half_x);     // Grid: a sequence's chunks, key heads, sequences.
Kernel<DeltaParams> scan_kernel();                   // Grid: slices of a head (16 values a warp), heads, sequences.
Kernel<DeltaParams> gated_norm_kernel(bool half_x);  // Grid: rows.

}  // namespace temper::cuda
