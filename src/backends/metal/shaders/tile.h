#pragma once

// Simdgroup matrices, and the tiles in threadgroup memory that feed them.

#include "backends/metal/shaders/weights.h"

// A lane's share of an 8x8 matrix: two neighbours in one row. Holding them as plain floats lets softmax and epilogues
// work in registers. Apple does not document which lane holds which; this is the order that MLX relies on.
using Patch = float2;

inline int patch_row(int lane) { return ((lane >> 2) & 4) | ((lane >> 1) & 3); }
inline int patch_column(int lane) { return ((lane >> 1) & 4) | ((lane & 1) << 1); }

// The four lanes that share a row differ in bits 0 and 3.
inline float patch_row_max(float value) {
  value = fmax(value, simd_shuffle_xor(value, ushort(1)));
  return fmax(value, simd_shuffle_xor(value, ushort(8)));
}

inline float patch_row_sum(float value) {
  value += simd_shuffle_xor(value, ushort(1));
  return value + simd_shuffle_xor(value, ushort(8));
}

inline simdgroup_float8x8 as_matrix(Patch patch) {
  simdgroup_float8x8 result;
  result.thread_elements()[0] = patch.x;
  result.thread_elements()[1] = patch.y;
  return result;
}

inline Patch as_patch(thread simdgroup_float8x8& matrix) {
  return float2(matrix.thread_elements()[0], matrix.thread_elements()[1]);
}

// sums += a b, all in f32: an Apple GPU multiplies f32 matrices at nearly the rate of f16 ones.
HOT void add_product(thread simdgroup_float8x8& sums, Patch a, Patch b) {
  simdgroup_multiply_accumulate(sums, as_matrix(a), as_matrix(b), sums);
}

// Elements of `format`, decoded to staged_bytes(format).
struct Tile {
  threadgroup uchar* bytes;
  int format;
  int stride;
};

inline Tile make_tile(threadgroup uchar* bytes, int format, int columns) {
  return {bytes, format, columns + kTilePadding};
}

inline void put_in_row(Tile tile, int row, int first_column, thread const Sixteen& elements) {
  const int first = (row * tile.stride + first_column) / 4;
  UNROLLED(i, 4, 4) {
    if (staged_bytes(tile.format) == 4) {
      ((threadgroup float4*)tile.bytes)[first + i] = elements.parts[i];
    } else {
      ((threadgroup half4*)tile.bytes)[first + i] = half4(elements.parts[i]);
    }
  }
}

inline void put_in_column(Tile tile, int first_row, int column, thread const Sixteen& elements) {
  UNROLLED(i, 16, 16) {
    const int index = (first_row + i) * tile.stride + column;
    if (staged_bytes(tile.format) == 4) {
      ((threadgroup float*)tile.bytes)[index] = elements.parts[i / 4][i % 4];
    } else {
      ((threadgroup half*)tile.bytes)[index] = half(elements.parts[i / 4][i % 4]);
    }
  }
}

// This lane's share of the 8x8 matrix whose corner is at (row, column).
HOT Patch get_patch(Tile tile, int row, int column, int lane) {
  const int pair = (row + patch_row(lane)) * (tile.stride / 2) + column / 2 + patch_column(lane) / 2;
  if (staged_bytes(tile.format) == 4) return ((threadgroup const float2*)tile.bytes)[pair];
  return float2(((threadgroup const half2*)tile.bytes)[pair]);
}
