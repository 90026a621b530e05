#pragma once

#include "ops/kv_cache.h"
#include "ops/op.h"

namespace temper {

enum class RopePairing {
  Adjacent,  // Elements 2i and 2i + 1 turn together.
  Halves,    // Elements i and i + pairs do.
};

// The first 2 * pairs elements of each head turn by the angle position * frequency, that product rounded to f32 as in
// `transformers`. The others pass through.
struct Rope {
  Value frequencies;  // F32 [pairs], radians a position, with any scaling applied.
  RopePairing pairing = RopePairing::Halves;
  float magnitude = 1;  // Multiplies the turned elements (YaRN).
};

// Everything between the QKV projection and attention: normalises each query and key head, turns them, and stores
// keys and values in the cache.
struct RopeStore {
  TEMPER_OPERATOR("rope_store");

  Value queries;     // F32 [rows, heads * query_stride()], strided.
  Value keys;        // F32 [rows, kv_heads * key_dim], strided.
  Value values;      // F32 [rows, kv_heads * value_dim], strided.
  Value query_gain;  // F32 [key_dim], optional: RMS norm of each head.
  Value key_gain;    // Likewise.
  float epsilon = 1e-6F;
  bool gated = false;  // Each query head is followed by as many elements for Attention::gates, which are skipped.
  Rope rope;
  Value positions;  // I32 [rows]
  Value slots;      // I32 [rows]: page * kPageTokens + cell, or -1 for a padding row, which is not stored.
  KvCache cache;
  Value out;  // F32 [rows, heads * key_dim]: the turned queries.

  int query_stride() const { return (gated ? 2 : 1) * cache.key_dim(); }
  int heads() const { return static_cast<int>(queries.columns() / query_stride()); }
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {queries.rows(), int64_t{heads()} * cache.key_dim()}; }
};

}  // namespace temper
