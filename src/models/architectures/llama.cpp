// Llama 1 to 3, and the models built like it: Mistral 7B, Mistral Nemo, SmolLM.

#include "models/folder_config.h"
#include "models/layers.h"

namespace temper {
namespace {

void import_config(FolderConfig& config) {
  // Only Mistral has a window, and only its first release sets one.
  if (config.json.get_string("model_type") == "mistral" && config.json.contains("sliding_window")) {
    config.set_size("attention.sliding_window", config.size("sliding_window"));
  }
}

Model load(Loader& loader) {
  require(!loader.is_set("expert_count"), "llama models with experts, such as Mixtral, are not supported");
  const Sizes sizes = read_sizes(loader);
  const Rotary rotary = load_rotary(loader, sizes.kv.key_dim);
  const int window = loader.is_set("attention.sliding_window") ? loader.size("attention.sliding_window") : 0;

  Model model = load_ends(loader, sizes);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const BlockLoader block{loader, sizes, layer};
    model.blocks.push_back({.mixer_norm = block.norm("attn_norm"),
                            .mixer = block.attention(rotary, {.window = window}),
                            .feed_forward_norm = block.norm("ffn_norm"),
                            .feed_forward = block.swiglu()});
  }
  return model;
}

}  // namespace

extern const Architecture kLlama{.name = "llama",
                                 .model_types = {"llama", "mistral"},
                                 .gguf_pairing = RopePairing::Adjacent,
                                 .import_config = import_config,
                                 .load = load};

}  // namespace temper
