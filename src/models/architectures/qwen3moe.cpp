// Qwen3 with a mixture of experts for its feed-forward layers.

#include "models/experts.h"
#include "models/folder_config.h"

namespace temper {
namespace {

void import_config(FolderConfig& config) {
  config.set_size("expert_count",
                  config.size(config.json.contains("num_local_experts") ? "num_local_experts" : "num_experts"));
  config.set_size("expert_used_count", config.size("num_experts_per_tok"));
  config.set_size("expert_feed_forward_length", config.size("moe_intermediate_size"));
  config.set("expert_weights_norm", config.json.find_bool("norm_topk_prob").value_or(false));
}

Model load(Loader& loader) {
  const Sizes sizes = read_sizes(loader);
  const ExpertSizes experts = read_expert_sizes(loader, {.gating = Gating::Softmax, .normalize = true});
  const Rotary rotary = load_rotary(loader, sizes.kv.key_dim);

  Model model = load_ends(loader, sizes);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const BlockLoader block{loader, sizes, layer};
    const bool dense = loader.has_tensor(fmt::format("blk.{}.ffn_gate.weight", layer));
    model.blocks.push_back({.mixer_norm = block.norm("attn_norm"),
                            .mixer = block.attention(rotary, {.head_norms = true}),
                            .feed_forward_norm = block.norm("ffn_norm"),
                            .feed_forward = dense ? block.swiglu() : load_experts(block, experts)});
  }
  return model;
}

}  // namespace

extern const Architecture kQwen3Moe{
    .name = "qwen3moe", .model_types = {"qwen3_moe"}, .import_config = import_config, .load = load};

}  // namespace temper
