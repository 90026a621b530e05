#pragma once

#include "backends/cuda/device/crew.cuh"
#include "backends/cuda/device/post.cuh"
#include "backends/cuda/rows/norm_params.h"

namespace temper::cuda {

// How normalize_row() reads x.
enum class RowLoads { Elements, Vectors, AwaitedVectors };

// A float for each warp. It is outside the template, or each of a kernel's norms would take shared memory of its own.
TEMPER_DEVICE_INLINE float* norm_sums(int which) {
  __shared__ float sums[2][kWarpLanes];
  return sums[which];
}

// Normalises one row and calls emit(column, four values), with zeros past the width. The block's first `threads`
// threads call this, and take every threads-th vector: that number alone fixes the order of the sums. A thread keeps
// its first kHeld vectors in registers, and reads any more again. The gain, which comes from memory and not from L2, is
// asked for before wait() is called, and x after. The block must meet between two calls.
//
// With kIsPlain it is an RMS norm with no bias, and the threads hold the whole row.
template <RowLoads kLoads, int kHeld = 4, bool kIsPlain = false, class Wait, class Emit>
TEMPER_DEVICE_INLINE void normalize_row(const NormInput& in, int64_t row, int threads, Wait wait, Emit emit) {
  const float* x = in.x + row * in.row_stride;
  int first;  // Read afresh, or a loop round this call would keep all that follows from it in registers.
  asm volatile("mov.u32 %0, %tid.x;" : "=r"(first));
  first *= 4;
  const int stride = 4 * threads;

  const Crew<1> crew{threads};
  const auto load = [&](const float* source, int column, float fill) {
    if constexpr (kLoads != RowLoads::Elements) {
      return column < in.width ? *reinterpret_cast<const float4*>(source + column) : float4{fill, fill, fill, fill};
    } else {
      const auto at = [&](int i) { return column + i < in.width ? source[column + i] : fill; };
      return float4{at(0), at(1), at(2), at(3)};
    }
  };

  float mean = 0;
  const auto load_centred = [&]<int kCount>(float4(&vectors)[kCount], int column) {
    constexpr bool kAwaits = kLoads == RowLoads::AwaitedVectors;
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = load(x, kAwaits ? in.width : column + i * stride, mean);
    if constexpr (kAwaits) {
      await<float>(
          vectors, in.patience, [&](int i) { return x + column + i * stride; },
          [&](int i) { return column + i * stride < in.width; });
    }
#pragma unroll
    for (float4& v : vectors) v = {v.x - mean, v.y - mean, v.z - mean, v.w - mean};
  };
  const auto centred = [&](int column) {
    float4 vector[1];
    load_centred(vector, column);
    return vector[0];
  };

  float4 gains[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) gains[i] = load(in.gain, first + i * stride, 0);
  wait();

  if (!kIsPlain && in.subtract_mean) {
    float sum = 0;
#pragma unroll 1
    for (int column = first; column < in.width; column += stride) {
      const float4 v = centred(column);
      sum += (v.x + v.y) + (v.z + v.w);
    }
    mean = crew.sum(sum, norm_sums(0)) / static_cast<float>(in.width);
  }
  const auto add_squares = [](float4 v, float sum) {
    return fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, sum))));
  };

  float4 held[kHeld];
  load_centred(held, first);
  float squares = 0;
#pragma unroll
  for (const float4& v : held) squares = add_squares(v, squares);
#pragma unroll 1
  for (int column = first + kHeld * stride; !kIsPlain && column < in.width; column += stride)
    squares = add_squares(centred(column), squares);
  const float scale = rsqrtf(__fdividef(crew.sum(squares, norm_sums(1)), static_cast<float>(in.width)) + in.epsilon);

  const auto finish = [&](int column, float4 v, float4 gain) {
    const float4 bias = kIsPlain || in.bias == nullptr ? float4{} : load(in.bias, column, 0);
    emit(column, float4{fmaf(v.x * scale, gain.x, bias.x), fmaf(v.y * scale, gain.y, bias.y),
                        fmaf(v.z * scale, gain.z, bias.z), fmaf(v.w * scale, gain.w, bias.w)});
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * stride < in.width) finish(first + i * stride, held[i], gains[i]);
  }
#pragma unroll 1
  for (int column = first + kHeld * stride; !kIsPlain && column < in.width; column += stride) {
    finish(column, centred(column), load(in.gain, column, 0));
  }
}

}  // namespace temper::cuda
