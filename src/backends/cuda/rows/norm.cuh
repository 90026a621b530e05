#pragma once

#include "backends/cuda/device/async_copy.cuh"
#include "backends/cuda/device/reduce.cuh"
#include "backends/cuda/rows/norm_params.h"

namespace temper::cuda {

// The gain is the one operand that comes from memory and not from L2.
TEMPER_DEVICE_INLINE void prefetch_gain(const NormInput& in) {
#pragma unroll 1
  for (int column = 32 * threadIdx.x; column < in.width; column += 32 * blockDim.x) prefetch_line(in.gain + column);
}

// Normalises one row and calls emit(column, four values), with zeros past the width. The whole block calls this, and
// its first `threads` threads take every threads-th vector: that number alone fixes the order of the sums. A thread
// keeps its first vectors in registers, and reads any more again.
template <bool kVectorized, class Emit>
TEMPER_DEVICE_INLINE void normalize_row(const NormInput& in, int64_t row, int threads, Emit emit) {
  constexpr int kHeld = 4;
  const float* x = in.x + row * in.row_stride;
  const int first = threadIdx.x < threads ? 4 * threadIdx.x : in.width;
  const int stride = 4 * threads;

  const auto load = [&](const float* source, int column, float fill) {
    if constexpr (kVectorized) {
      return column < in.width ? *reinterpret_cast<const float4*>(source + column) : float4{fill, fill, fill, fill};
    } else {
      const auto at = [&](int i) { return column + i < in.width ? source[column + i] : fill; };
      return float4{at(0), at(1), at(2), at(3)};
    }
  };

  float mean = 0;
  if (in.subtract_mean) {
#pragma unroll 1
    for (int column = first; column < in.width; column += stride) {
      const float4 v = load(x, column, 0);
      mean += (v.x + v.y) + (v.z + v.w);
    }
    mean = block_reduce(mean, 0.0F, Sum{}) / static_cast<float>(in.width);
  }
  const auto centred = [&](int column) {
    const float4 v = load(x, column, mean);
    return float4{v.x - mean, v.y - mean, v.z - mean, v.w - mean};
  };
  const auto add_squares = [](float4 v, float sum) {
    return fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, sum))));
  };

  float4 held[kHeld];
  float4 gains[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    held[i] = centred(first + i * stride);
    gains[i] = load(in.gain, first + i * stride, 0);
  }
  float squares = 0;
#pragma unroll
  for (const float4& v : held) squares = add_squares(v, squares);
#pragma unroll 1
  for (int column = first + kHeld * stride; column < in.width; column += stride)
    squares = add_squares(centred(column), squares);
  const float scale = rsqrtf(__fdividef(block_reduce(squares, 0.0F, Sum{}), static_cast<float>(in.width)) + in.epsilon);

  const auto finish = [&](int column, float4 v, float4 gain) {
    const float4 bias = in.bias == nullptr ? float4{} : load(in.bias, column, 0);
    emit(column, float4{fmaf(v.x * scale, gain.x, bias.x), fmaf(v.y * scale, gain.y, bias.y),
                        fmaf(v.z * scale, gain.z, bias.z), fmaf(v.w * scale, gain.w, bias.w)});
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * stride < in.width) finish(first + i * stride, held[i], gains[i]);
  }
#pragma unroll 1
  for (int column = first + kHeld * stride; column < in.width; column += stride) {
    finish(column, centred(column), load(in.gain, column, 0));
  }
}

}  // namespace temper::cuda
