// Qwen1.5, Qwen2 and Qwen2.5: Llama's block, with biases on the queries, keys and values.

#include "models/layers.h"

namespace temper {
namespace {

Model load(Loader& loader) {
  const Sizes sizes = read_sizes(loader);
  const Rotary rotary = load_rotary(loader, sizes.kv.key_dim);

  Model model = load_ends(loader, sizes);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const BlockLoader block{loader, sizes, layer};
    model.blocks.push_back({.mixer_norm = block.norm("attn_norm"),
                            .mixer = block.attention(rotary),
                            .feed_forward_norm = block.norm("ffn_norm"),
                            .feed_forward = block.swiglu()});
  }
  return model;
}

}  // namespace

extern const Architecture kQwen2{.name = "qwen2", .model_types = {"qwen2"}, .load = load};

}  // namespace temper
