#pragma once

#include "backends/cuda/device/activations.cuh"
#include "backends/cuda/device/math.cuh"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/linear/params.h"

namespace temper::cuda {

TEMPER_DEVICE_INLINE float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }

TEMPER_DEVICE_INLINE float gain(const Gains& gains, int64_t token, int column) {
  return column < gains.columns ? gains.data[token * gains.row_stride + column] : 0;
}

// `row` is the even row of a pair.
TEMPER_DEVICE_INLINE float2 load_bias(const Epilogue& e, int row) {
  return e.bias == nullptr ? float2{} : *reinterpret_cast<const float2*>(e.bias + row);
}

// A warp's sums for one row tile and kTokens tokens, in the tensor cores' layout.
template <int kTokens>
struct TileSums {
  float values[kTokens / 2];

  // Starting from bias and residual puts all of those loads in flight at once, and leaves only stores for the end.
  TEMPER_DEVICE_INLINE void start(const Product& p, int row_tile, int first_token) {
    const Place place(p, row_tile, first_token);
    const float2 bias = place.tokens_left > 0 ? load_bias(p.epilogue, place.row) : float2{};
    const float* residual = p.epilogue.residual + place.token * p.epilogue.out.row_stride + place.row;
    const int residual_tokens = p.epilogue.residual == nullptr ? 0 : place.tokens_left;
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      const float2 pair = load_if(token_of(i) < residual_tokens, residual + token_of(i) * p.epilogue.out.row_stride);
      even(i) = pair.x + bias.x;
      odd(i) = pair.y + bias.y;
    }
  }

  TEMPER_DEVICE_INLINE void finish(const Product& p, int row_tile, int first_token) {
    const Place place(p, row_tile, first_token);
    const Activations& out = p.epilogue.out;
    if (p.epilogue.gated) {
      out.is_half ? store_as<half, half>(out, place, place.row / 2) : store_as<float, float>(out, place, place.row / 2);
    } else {
      out.is_half ? store_as<half2, half>(out, place, place.row) : store_as<float2, float>(out, place, place.row);
    }
  }

  // The sums as they are, to [token][pair of rows], with rows of whole tiles.
  TEMPER_DEVICE_INLINE void store_pairs(const Product& p, int row_tile, int first_token, float2* pairs) {
    const Place place(p, row_tile, first_token);
    store_as<float2, float>({pairs, p.weights.row_tiles * kTileRows}, place, place.row);
  }

 private:
  // This lane's first token and even row.
  struct Place {
    TEMPER_DEVICE_INLINE Place(const Product& p, int row_tile, int first_token)
        : token(first_token + 2 * quad_lane()),
          row(row_tile * kTileRows + 2 * quad_index()),
          tokens_left(row < p.weights.rows ? p.tokens - token : 0) {}

    int token;
    int row;
    int tokens_left;
  };

  // The lane's i-th pair: its token, counted from the lane's first, and its sums.
  static TEMPER_DEVICE_INLINE int token_of(int i) { return i / 2 * 8 + i % 2; }
  TEMPER_DEVICE_INLINE float& even(int i) { return values[i / 2 * 4 + i % 2]; }
  TEMPER_DEVICE_INLINE float& odd(int i) { return values[i / 2 * 4 + i % 2 + 2]; }

  // Predicated, where the compiler would branch round each load.
  static TEMPER_DEVICE_INLINE float2 load_if(bool wanted, const float* source) {
    float2 pair{};
    asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %3, 0; @wanted ld.global.v2.f32 {%0, %1}, [%2]; }"
                 : "+f"(pair.x), "+f"(pair.y)
                 : "l"(source), "r"(int{wanted}));
    return pair;
  }

  // One output from a pair is gated.
  static TEMPER_DEVICE_INLINE void put(half* target, float gate, float up) { *target = to_half(silu(gate) * up); }
  static TEMPER_DEVICE_INLINE void put(float* target, float gate, float up) { *target = silu(gate) * up; }
  static TEMPER_DEVICE_INLINE void put(float2* target, float a, float b) { *target = {a, b}; }
  static TEMPER_DEVICE_INLINE void put(half2* target, float a, float b) {
    *reinterpret_cast<uint32_t*>(target) = pack_halves(a, b);
  }

  template <class Item, class Element>
  TEMPER_DEVICE_INLINE void store_as(const Activations& out, const Place& place, int column) {
    Element* first = element<Element>(out, place.token, column);
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      if (token_of(i) < place.tokens_left)
        put(reinterpret_cast<Item*>(first + token_of(i) * out.row_stride), even(i), odd(i));
    }
  }
};

}  // namespace temper::cuda
