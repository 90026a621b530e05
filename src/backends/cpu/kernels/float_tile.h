#pragma once

// The float multiplier whose lanes are outputs.

#include "backends/cpu/kernels/vector.h"

namespace temper::cpu::TEMPER_ISA {

struct F32Elements {
  static constexpr int kBytes = 4;
  TEMPER_FORCE_INLINE static F32 read(const std::byte* address) { return load<F32>(address); }
};

struct F16Elements {
  static constexpr int kBytes = 2;
  TEMPER_FORCE_INLINE static F32 read(const std::byte* address) { return load_f16(address); }
};

struct BF16Elements {
  static constexpr int kBytes = 2;
  TEMPER_FORCE_INLINE static F32 read(const std::byte* address) { return load_bf16(address); }
};

// A tile of sums held in registers. Each lane is one output and takes its terms in order, so the tile's shape never
// changes a result.
template <int Rows, int Vectors>
struct FloatTile {
  F32 sums[Rows][Vectors] = {};

  // sums[row][v] += scalar(row) * vector(v)
  template <class Scalar, class Vec>
  TEMPER_FORCE_INLINE void add_product(Scalar scalar, Vec vector) {
    F32 vectors[Vectors];
    TEMPER_UNROLL
    for (int v = 0; v < Vectors; ++v) vectors[v] = vector(v);
    TEMPER_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const F32 factor = splat(scalar(row));
      TEMPER_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[row][v] = fma(factor, vectors[v], sums[row][v]);
    }
  }

  TEMPER_FORCE_INLINE void scale(float factor) {
    TEMPER_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] *= factor;
  }

  // `start(row)` is where a row's first sum lies in memory.
  template <class Start>
  TEMPER_FORCE_INLINE void read(Start start) {
    TEMPER_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i / Vectors][i % Vectors] = load<F32>(start(i / Vectors) + i % Vectors * kLanes);
    }
  }

  template <class Start>
  TEMPER_FORCE_INLINE void write(Start start) const {
    TEMPER_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      store(start(i / Vectors) + i % Vectors * kLanes, sums[i / Vectors][i % Vectors]);
    }
  }
};

}  // namespace temper::cpu::TEMPER_ISA
