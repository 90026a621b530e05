#pragma once

// Multi-head latent attention, in its absorbed form. A position keeps one entry for all heads: a latent, from which
// each head's key and value could be projected, and then one shared key that RoPE has turned. A layer is
//
//   LatentStore   stores the entry, and turns the end of each query
//   HeadLinear    takes the rest of each query through its head's key projection, backwards, into the latent's space
//   Attention     has the entries for keys, and their latents for values
//   HeadLinear    takes each result through its head's value projection

#include "ops/kv_cache.h"
#include "ops/op.h"
#include "ops/rope_store.h"

namespace temper {

// A cache whose values are a view of the first `latent_dim` elements of its keys. `entries` has one KV head.
KvCache latent_cache(const Value& entries, int latent_dim);

struct LatentStore {
  TEMPER_OPERATOR("latent_store");

  Value queries;  // F32 [rows, heads * head size], strided. The last rope_dim() elements of each head turn.
  int heads = 0;
  Value entries;  // F32 [rows, key_dim], strided: the latent, then the shared key.
  Value gain;     // F32 [value_dim], optional: RMS norm of the latent.
  float epsilon = 1e-6F;
  Rope rope;        // With rope_dim() / 2 frequencies.
  Value positions;  // I32 [rows]
  Value slots;      // I32 [rows], as in RopeStore.
  KvCache cache;    // A latent one.
  Value out;        // F32 [rows, heads * head size]: the turned queries.

  int rope_dim() const { return cache.key_dim() - cache.value_dim(); }
  int head_size() const { return static_cast<int>(queries.columns() / heads); }
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return queries.shape; }
};

// Multiplies the first inputs() elements of each head by that head's own matrix. Any further elements follow the
// products unchanged. As in Linear, back ends may round `x` to 8 or 16 bits.
struct HeadLinear {
  TEMPER_OPERATOR("head_linear");

  static constexpr int kSizeStep = 16;  // Of outputs() and kept(), so that no back end's tile spans two heads.

  Value x;       // F32 [rows, heads * (inputs + kept)]
  Value weight;  // A constant of any format, [heads, outputs, inputs].
  Value out;     // F32 [rows, heads * (outputs + kept)]

  int heads() const { return static_cast<int>(weight.shape[0]); }
  int outputs() const { return static_cast<int>(weight.shape[1]); }
  int inputs() const { return static_cast<int>(weight.shape[2]); }
  int kept() const { return static_cast<int>(x.columns() / heads()) - inputs(); }
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const;
};

}  // namespace temper
