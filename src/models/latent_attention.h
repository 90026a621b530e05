#pragma once

// DeepSeek's multi-head latent attention. ops/latent.h says how it is computed.

#include "models/layers.h"

namespace temper {

struct LatentSizes {
  int latent = 0;
  int query_rank = 0;  // 0 where queries are projected in one step.
  int plain = 0;       // The elements of a query or key head that RoPE leaves alone.
  int turned = 0;      // And those that it turns, which for keys all heads share.
  int value = 0;
};

// Whether the file gives the heads' sizes in the *_mla keys or, being older, in the usual ones.
LatentSizes read_latent_sizes(Loader& loader, const Sizes& sizes);

// `score_gain` multiplies the usual scale of the scores, which comes from the size of an expanded head.
std::shared_ptr<const Mixer> load_latent_attention(const BlockLoader& block, const LatentSizes& sizes,
                                                   const Rotary& rotary, float score_gain);

// What takes a latent to each head's key and value.
struct HeadProjections {
  Weight keys;    // attn_k_b, [heads, latent, plain]: transposed, for queries to go through.
  Weight values;  // attn_v_b, [heads, value, latent]
};

// From attn_kv_b, [heads * (plain + value), latent], which folders and older files hold. Blocks cannot be transposed,
// so the keys of a quantized tensor become F16.
HeadProjections split_head_projections(const HostTensor& joined, int heads, int plain);

}  // namespace temper
