// DeepSeek V2, V2-Lite, V3 and R1: latent attention, and after the first few layers a mixture of experts.

#include "files/file_io.h"
#include "models/experts.h"
#include "models/folder_config.h"
#include "models/latent_attention.h"
#include "models/mtp.h"

namespace temper {
namespace {

constexpr std::string_view kYarnKey = "rope.scaling.yarn_log_multiplier";  // A tenth of mscale_all_dim.

void import_attention(FolderConfig& config) {
  require(config.json.find_bool("rope_interleave").value_or(true), "rope_interleave is false, which is not supported");
  const int64_t latent = config.size("kv_lora_rank");
  const int64_t turned = config.size("qk_rope_head_dim");
  if (config.json.contains("q_lora_rank")) config.set_size("attention.q_lora_rank", config.size("q_lora_rank"));
  config.set_size("attention.kv_lora_rank", latent);
  config.set_size("attention.head_count_kv", 1);
  config.set_size("attention.key_length", latent + turned);
  config.set_size("attention.value_length", latent);
  config.set_size("attention.key_length_mla", config.size("qk_nope_head_dim") + turned);
  config.set_size("attention.value_length_mla", config.size("v_head_dim"));
  config.set_size("rope.dimension_count", turned);

  const double strength = config.json.find_float("rope_scaling.mscale_all_dim")
                              .value_or(config.json.find_float("rope_parameters.mscale_all_dim").value_or(0));
  const auto factor = config.gguf.find_float("deepseek2.rope.scaling.factor");
  if (strength == 0 || !factor) return;
  require(config.gguf.get_string("deepseek2.rope.scaling.type") == "yarn",
          "mscale_all_dim is supported only with YaRN");
  config.set_number(kYarnKey, strength / 10);
  const double relative = config.gguf.find_float("deepseek2.rope.scaling.attn_factor").value_or(1);
  config.set_number("rope.scaling.attn_factor", relative * yarn_magnitude(*factor));
}

void import_experts(FolderConfig& config) {
  const bool is_v3 = config.json.get_string("model_type") == "deepseek_v3";
  const std::string_view gating = is_v3 ? "sigmoid" : "softmax";
  require(config.json.find_string("scoring_func").value_or(gating) == gating, "scoring_func must be {}", gating);
  const std::string_view method = config.json.find_string("topk_method").value_or(is_v3 ? "noaux_tc" : "greedy");
  require(is_v3 ? method == "noaux_tc" : method == "greedy" || method == "group_limited_greedy",
          "topk_method is {}, which is not supported", quote(method));
  require(config.size("moe_layer_freq", 1) == 1, "moe_layer_freq is not 1, which is not supported");
  const bool normalize = config.json.find_bool("norm_topk_prob").value_or(is_v3);
  require(is_v3 || !normalize, "norm_topk_prob is set, which is not supported for DeepSeek V2");
  const int64_t dense_layers = config.json.find_int("first_k_dense_replace").value_or(is_v3 ? 3 : 0);

  config.set_size("leading_dense_block_count", dense_layers == 0 ? 0 : config.size("first_k_dense_replace", 3));
  config.set_size("expert_count", config.size("n_routed_experts"));
  config.set_size("expert_used_count", config.size("num_experts_per_tok"));
  config.set_size("expert_shared_count", config.size("n_shared_experts"));
  config.set_size("expert_feed_forward_length", config.size("moe_intermediate_size"));
  config.set_size("expert_gating_func", is_v3 ? 2 : 1);
  config.set("expert_weights_norm", normalize);
  config.set_number("expert_weights_scale", config.json.find_float("routed_scaling_factor").value_or(is_v3 ? 2.5 : 1));
  if (method == "greedy") return;
  config.set_size("expert_group_count", config.size("n_group"));
  config.set_size("expert_group_used_count", config.size("topk_group"));
}

void import_config(FolderConfig& config) {
  import_attention(config);
  import_experts(config);
}

std::vector<Weight> import_tensor(const FolderConfig& config, const Weight& tensor) {
  if (!tensor->name.ends_with(".attn_kv_b.weight")) return {tensor};
  const auto [keys, values] = split_head_projections(*tensor, static_cast<int>(config.size("num_attention_heads")),
                                                     static_cast<int>(config.size("qk_nope_head_dim")));
  return {keys, values};
}

Model load(Loader& loader) {
  Sizes sizes = read_sizes(loader);
  set_aside_mtp_blocks(loader, sizes);
  const LatentSizes latent = read_latent_sizes(loader, sizes);
  const ExpertSizes experts = read_expert_sizes(loader, {.gating = Gating::Softmax});
  const int dense_layers = loader.is_set("leading_dense_block_count") ? loader.size("leading_dense_block_count") : 0;

  Rotary rotary = load_rotary(loader, latent.turned);
  rotary.pairing = RopePairing::Adjacent;  // In folders too, so no rows are reordered between the two.
  // Here YaRN's magnitude goes to whole queries and keys, and not just to the elements that turn.
  double magnitude = 1;
  if (loader.is_set(kYarnKey) && loader.text("rope.scaling.type", "") == "yarn") {
    const float factor = loader.number("rope.scaling.factor");
    magnitude = yarn_magnitude(factor, 10 * loader.number(kYarnKey));
    rotary.magnitude /= static_cast<float>(yarn_magnitude(factor));
  }

  Model model = load_ends(loader, sizes);
  for (int layer = 0; layer < sizes.layers; ++layer) {
    const BlockLoader block{loader, sizes, layer};
    model.blocks.push_back(
        {.mixer_norm = block.norm("attn_norm"),
         .mixer = load_latent_attention(block, latent, rotary, static_cast<float>(magnitude * magnitude)),
         .feed_forward_norm = block.norm("ffn_norm"),
         .feed_forward = layer < dense_layers ? block.swiglu() : load_experts(block, experts)});
  }
  return model;
}

}  // namespace

extern const Architecture kDeepSeek2{.name = "deepseek2",
                                     .model_types = {"deepseek_v2", "deepseek_v3"},
                                     .import_config = import_config,
                                     .import_tensor = import_tensor,
                                     .load = load};

}  // namespace temper
