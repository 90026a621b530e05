#include "models/folder_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace temper {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr Renaming kModelModules[] = {
    {"model.embed_tokens", "token_embd"}, {"model.norm", "output_norm"}, {"lm_head", "output"}};

constexpr Renaming kBlockModules[] = {{"input_layernorm", "attn_norm"},
                                      {"self_attn.q_proj", "attn_q"},
                                      {"self_attn.k_proj", "attn_k"},
                                      {"self_attn.v_proj", "attn_v"},
                                      {"self_attn.o_proj", "attn_output"},
                                      {"self_attn.q_norm", "attn_q_norm"},
                                      {"self_attn.k_norm", "attn_k_norm"},
                                      {"self_attn.q_a_proj", "attn_q_a"},
                                      {"self_attn.q_a_layernorm", "attn_q_a_norm"},
                                      {"self_attn.q_b_proj", "attn_q_b"},
                                      {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
                                      {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
                                      {"self_attn.kv_b_proj", "attn_kv_b"},
                                      {"post_attention_layernorm", "ffn_norm"},
                                      {"mlp.gate_proj", "ffn_gate"},
                                      {"mlp.up_proj", "ffn_up"},
                                      {"mlp.down_proj", "ffn_down"},
                                      {"mlp.gate", "ffn_gate_inp"},
                                      {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
                                      {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
                                      {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
                                      {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                                      {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                                      {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
                                      {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
                                      {"linear_attn.in_proj_qkv", "attn_qkv"},
                                      {"linear_attn.in_proj_z", "attn_gate"},
                                      {"linear_attn.in_proj_b", "ssm_beta"},
                                      {"linear_attn.in_proj_a", "ssm_alpha"},
                                      {"linear_attn.conv1d", "ssm_conv1d"},
                                      {"linear_attn.norm", "ssm_norm"},
                                      {"linear_attn.out_proj", "ssm_out"},
                                      {"mtp.fc", "nextn.eh_proj"},
                                      {"mtp.pre_fc_norm_embedding", "nextn.enorm"},
                                      {"mtp.pre_fc_norm_hidden", "nextn.hnorm"},
                                      {"mtp.norm", "nextn.shared_head_norm"}};

// Parameters that are not a module's weight or bias.
constexpr Renaming kBlockParameters[] = {{".mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
                                         {".linear_attn.A_log", "ssm_a"},
                                         {".linear_attn.dt_bias", "ssm_dt.bias"}};

}  // namespace

std::string without_wrapper(std::string_view name) {
  constexpr std::string_view kWrapped = "model.language_model.";
  return name.starts_with(kWrapped) ? fmt::format("model.{}", name.substr(kWrapped.size())) : std::string(name);
}

std::optional<std::string> gguf_tensor_name(std::string_view folder_name) {
  const std::string own_name = without_wrapper(folder_name);
  const std::string_view name = own_name;
  const size_t last_dot = name.rfind('.');
  if (last_dot == std::string_view::npos) return std::nullopt;
  std::string_view module = name.substr(0, last_dot);
  std::span<const Renaming> renamings = kModelModules;
  std::string prefix;
  if (module.starts_with(kFolderLayers)) {
    module.remove_prefix(kFolderLayers.size());
    const std::string_view layer_and_dot = module.substr(0, module.find('.') + 1);
    prefix = fmt::format("blk.{}", layer_and_dot);
    module.remove_prefix(layer_and_dot.size());
    renamings = kBlockModules;
  }
  for (const auto& [ending, renamed] : kBlockParameters) {
    if (name.ends_with(ending)) return prefix.append(renamed);
  }
  const auto found = std::ranges::find(renamings, module, &Renaming::first);
  if (found == renamings.end()) return std::nullopt;
  return fmt::format("{}{}{}", prefix, found->second, name.substr(last_dot));
}

}  // namespace temper
