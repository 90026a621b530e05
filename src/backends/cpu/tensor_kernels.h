#pragma once

// The part of the kernel table that serves plain F32, F16 and BF16 tensors: Softmax, Reduce, Matmul and the
// factors of adapters.

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace temper::cpu {

// Consecutive elements of one float type.
struct FloatRun {
  const std::byte* data;
  DType dtype;
};

// The online softmax of some scores. `largest` is finite even if all are masked.
struct ScoreSum {
  float largest;
  float total;  // Of exp(score - largest).
};

struct ScoreArgs {
  FloatRun x;
  FloatRun mask;  // Its data may be null.
  int64_t count;
  float scale;
  bool log;
  float* held;  // Receives score - largest, or without `log` its exponential. Written in whole vectors.
  // Where the results will go. It is fetched while the exponentials are taken, and so is as much again of what follows
  // x.
  const std::byte* out;
};

// What a reduction carries: a sum, or else the greatest of sign * element and its index. NaN is greatest of all.
struct Partial {
  float value;
  int32_t index;
};

struct ReduceArgs {
  FloatRun x;
  int64_t count;        // Elements for each result.
  int32_t first_index;  // Of the first of them.
  bool sums;
  float sign;
};

// Neighbouring results of a reduction, whose elements lie `stride` apart. Both arrays are padded to whole vectors.
struct PartialColumns {
  int64_t columns;
  int64_t stride;
  float* values;
  int32_t* indices;
};

// sums[row][column] = a[row] . b[column], for operands with rows of k elements.
struct DotArgs {
  const float* a;
  FloatRun b;
  int64_t k;
  int rows;
  int columns;
  float* sums;
  int64_t sums_stride;
};

// narrow = (x down^T) * gains, for some rows and some ranks.
struct DownArgs {
  const float* x;         // [rows][inputs]
  const std::byte* down;  // [ranks][inputs], as the file holds it.
  const float* gains;
  int64_t gains_stride;
  float* narrow;
  int64_t narrow_stride;
  int rows;
  int ranks;
  int64_t inputs;
};

// sums += narrow up^T, for some rows and some whole panels of outputs.
struct UpArgs {
  const float* narrow;
  int64_t narrow_stride;
  const std::byte* panels;  // Of `up`: see panels.h.
  float* sums;
  int64_t sums_stride;
  int rows;
  int ranks;
  int panel_count;
};

// For factors of one float type. Neither does arithmetic for an adapter that none of a few neighbouring rows uses.
struct LowRankKernels {
  void (*project_down)(const DownArgs&);
  void (*add_up)(const UpArgs&);
};

struct TensorKernels {
  void (*widen)(FloatRun source, int64_t count, float* values);
  // Stores values * factor + addend.
  void (*narrow)(const float* values, int64_t count, float factor, float addend, DType dtype, std::byte* target);
  ScoreSum (*sum_scores)(const ScoreArgs&);
  // Both take elements in rising order of index, and add them to what is there.
  void (*reduce_contiguous)(const ReduceArgs&, Partial& partial);
  void (*reduce_strided)(const ReduceArgs&, const PartialColumns& partials);
  void (*dot_products)(const DotArgs&);
  const LowRankKernels* (*low_rank)(DType dtype);
};

}  // namespace temper::cpu
