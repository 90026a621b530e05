#pragma once

// What the recurrent and the chunked kernels share.

#include "backends/cuda/delta/params.h"
#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/floats.cuh"
#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

// Every kernel applies an update with this, so that a state's bits do not depend on which of them replays its log.
TEMPER_DEVICE_INLINE float updated(float cell, float decay, float key, float correction) {
  return fmaf(key, correction, cell * decay);
}

struct Rates {
  float beta;
  float log_decay;
};

template <class X>
TEMPER_DEVICE_INLINE Rates rates_of(const DeltaParams& p, int64_t row, int head) {
  const X* betas = element<X>(p.x, row, p.shape.channels() + p.shape.values());
  const float step = static_cast<float>(betas[p.shape.value_heads + head]) + p.step_biases[head];
  return {sigmoid(betas[head]), p.rates[head] * (fmaxf(step, 0) + log1pf(__expf(-fabsf(step))))};
}

// The channels of a value head's query, key or value.
struct Channels {
  int first;
  int count;
  bool owned;  // Of the heads that share them, this is the one that stores them.

  TEMPER_DEVICE_INLINE Channels(const DeltaShape& shape, int head, int part)
      : first(part * shape.keys() + (part < 2 ? shape.key_head_of(head) * shape.key_dim : head * shape.value_dim)),
        count(part < 2 ? shape.key_dim : shape.value_dim),
        owned(part == 2 ||
              (shape.grouped ? head % (shape.value_heads / shape.key_heads) == 0 : head < shape.key_heads)) {}
};

TEMPER_DEVICE_INLINE float* slot_of(const DeltaParams& p, int index) {
  return p.states + index * p.shape.state_floats();
}

// A head across a warp: a lane has two neighbours from each half. Those past the head's size are zero.
struct WarpHead {
  float elements[4] = {};

  TEMPER_DEVICE_INLINE static int place(int i) { return i / 2 * (kHeadSize / 2) + 2 * lane_index() + i % 2; }

  template <class T>
  TEMPER_DEVICE_INLINE static WarpHead load(const T* head, int size) {
    WarpHead loaded;
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      if (place(i) < size) load_floats<T, 2>(loaded.elements + i, head, place(i));
    }
    return loaded;
  }

  template <class T>
  TEMPER_DEVICE_INLINE void store(T* head, int size) const {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      if (place(i) < size) store_floats<T, 2>(head, place(i), elements + i);
    }
  }

  // Multiplies by scale / sqrt(sum of squares + epsilon).
  TEMPER_DEVICE_INLINE void rescale(float scale, float epsilon) {
    float squares = 0;
#pragma unroll
    for (const float value : elements) squares = fmaf(value, value, squares);
    const float factor = scale * rsqrtf(warp_reduce(squares, Sum{}) + epsilon);
#pragma unroll
    for (float& value : elements) value *= factor;
  }
};

template <class X>
TEMPER_DEVICE_INLINE WarpHead load_z(const DeltaParams& p, int64_t row, int head) {
  return WarpHead::load(element<X>(p.x, row, p.shape.channels() + head * p.shape.value_dim), p.shape.value_dim);
}

// `read` is S^T q. Its factor of 1 / sqrt(key_dim) would cancel in the norm, except against the epsilon.
TEMPER_DEVICE_INLINE void store_gated_norm(const DeltaParams& p, int64_t row, int head, WarpHead read,
                                           const WarpHead& z, const WarpHead& gain) {
  const int size = p.shape.value_dim;
  read.rescale(sqrtf(static_cast<float>(size)), p.epsilon * static_cast<float>(size * p.shape.key_dim));
  const auto gated = [&](int i) { return read.elements[i] * gain.elements[i] * silu(z.elements[i]); };
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    if (WarpHead::place(i) < size) store(p.out, row, head * size + WarpHead::place(i), float2{gated(i), gated(i + 1)});
  }
}

}  // namespace temper::cuda
