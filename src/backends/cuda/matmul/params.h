#pragma once

#include "backends/cuda/kernel.h"
#include "core/dtype.h"
#include "ops/axis_map.h"

namespace temper::cuda {

struct MatmulOperand {
  const void* data;
  DType dtype;
  int64_t elements;
  AxisMap batch;
};

// Every grid has one dimension, which is the only one without a low limit: row tiles, then column tiles, then matrices.
struct MatmulParams {
  MatmulOperand a;
  MatmulOperand b;
  void* out;
  DType out_dtype;
  int64_t m;
  int64_t n;
  int64_t k;
  unsigned row_tiles;
  unsigned column_tiles;
};

// A tile is one row by a column for each warp. `vectorized` needs k to be a multiple of 8.
Kernel<MatmulParams> matmul_vector_kernel(DType b_dtype, bool vectorized);

// These four multiply on tensor cores, so both operands have the same 16-bit type.
constexpr int kSmallBatchMaxWarps = 8;
// 8, 16 or 32 rows, by 16 or 32 columns; k is a multiple of 8.
Kernel<MatmulParams> matmul_small_batch_kernel(DType dtype, int rows, int columns);

constexpr int kShallowWarpRows = 32;
constexpr int kShallowWarpColumns = 64;
// Room for eight rows, their skew, and the last step's reach past them. An odd number of vectors spreads eight bands
// over all banks.
constexpr int shallow_band_bytes(int k) { return 16 * ((k + 4) | 1); }
// 64 rows by up to 128 columns, or 128 by up to 256.
// `odd` is of k, and then every matrix must start at an even element.
Kernel<MatmulParams> matmul_shallow_kernel(DType dtype, int rows, bool odd);

// One more vector than the rows take spreads the planes over all banks.
constexpr int realigned_plane_bytes(int rows) { return 16 * (rows + 1); }
// For Hopper: 128 or 256 columns, and four threads for each of 64 or 128 rows.
Kernel<MatmulParams> matmul_realigned_kernel(DType dtype, int rows, int columns);

constexpr int kTiledColumns = 128;
constexpr int kTiledDepth = 64;
constexpr int kTiledStages = 3;
constexpr int kTiledThreads = 256;
Kernel<MatmulParams> matmul_tiled_kernel(DType dtype, int rows, bool aligned);  // 32, 64 or 128 rows.

constexpr int kFloatTile = 64;
constexpr int kFloatThreads = 256;
Kernel<MatmulParams> matmul_float_kernel();

// Copies rows into another type, each padded with zeros to `target_width`.
struct Conversion {
  const void* source;
  void* target;
  DType source_dtype;
  DType target_dtype;
  int64_t rows;
  int64_t width;
  int64_t target_width;  // A multiple of 8.
};

// Grid: a thread for every 8 elements, by operands.
struct ConvertParams {
  Conversion operands[2];
};

Kernel<ConvertParams> convert_kernel();

}  // namespace temper::cuda
