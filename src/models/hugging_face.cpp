#include "models/hugging_face.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <numbers>

#include "files/file_io.h"
#include "files/json.h"
#include "files/safetensors.h"
#include "models/architecture.h"
#include "models/peft.h"
#include "models/rotary.h"
#include "models/stacks.h"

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

constexpr std::string_view kLayers = "model.layers.";
constexpr std::string_view kMtpLayers = "mtp.layers.";

// A model that also sees images keeps its text model one level down.
std::string without_wrapper(std::string_view name) {
  constexpr std::string_view kWrapped = "model.language_model.";
  return name.starts_with(kWrapped) ? fmt::format("model.{}", name.substr(kWrapped.size())) : std::string(name);
}

// GGUF has the blocks for multi-token prediction after the others, and what they share in the first of them.
std::string with_mtp_as_layers(std::string_view name, FolderConfig& config) {
  if (name.starts_with("model.mtp.")) name.remove_prefix(name.find("mtp."));
  if (!name.starts_with("mtp.")) return std::string(name);
  uint8_t layer = 0;
  if (name.starts_with(kMtpLayers)) {
    name.remove_prefix(kMtpLayers.size());
    std::from_chars(name.data(), name.data() + name.size(), layer);
    name.remove_prefix(name.find('.') + 1);
  }
  config.mtp_layers = std::max<int64_t>(config.mtp_layers, layer + 1);
  return fmt::format("{}{}.{}", kLayers, config.size("num_hidden_layers") + layer, name);
}

void flatten(const Json& value, const std::string& key, Metadata& flat) {
  constexpr size_t kMaxKeyBytes = 1024;  // Each value below a key gets a copy of it.
  if (key.size() > kMaxKeyBytes)
    fail("config.json has the key {}, past the limit of {} bytes", quote(key), kMaxKeyBytes);
  if (value.is_structured()) {
    for (const auto& item : value.items())
      flatten(item.value(), key.empty() ? item.key() : key + '.' + item.key(), flat);
  } else if (value.is_boolean()) {
    flat.set(key, value.get<bool>());
  } else if (value.is_number_integer()) {
    flat.set(key, value.get<int64_t>());
  } else if (value.is_number()) {
    flat.set(key, value.get<double>());
  } else if (value.is_string()) {
    flat.set(key, value.get<std::string>());
  }
}

Metadata read_config(const std::string& path) {
  const Json json = read_json_file(path);
  Metadata flat;
  flatten(json, "", flat);
  if (!json.is_object() || !json.contains("text_config")) return flat;
  Metadata text;
  flatten(json["text_config"], "", text);
  text.erase("model_type");
  if (flat.contains("tie_word_embeddings")) text.erase("tie_word_embeddings");
  flat.merge(std::move(text));
  return flat;
}

// `transformers` 5 keeps these in rope_parameters. Before that they were in rope_scaling or at the top.
std::string rope_key(const Metadata& json, std::string_view name) {
  for (const char* group : {"rope_scaling", "rope_parameters"}) {
    if (std::string key = fmt::format("{}.{}", group, name); json.contains(key)) return key;
  }
  return std::string(name);
}

void refuse_unsupported(const Metadata& json, bool hybrid) {
  const std::string_view activation = json.find_string("hidden_act").value_or("silu");
  require(activation == "silu" || activation == "swish", "hidden_act is {}; only silu is supported", quote(activation));
  for (const char* key : {"use_sliding_window", "rope_interleaved"}) {
    require(!json.find_bool(key).value_or(false), "{} is set, which is not supported", key);
  }
  require(json.find_bool("is_causal").value_or(true), "is_causal is false, which is not supported");
  require(hybrid || json.find_float(rope_key(json, "partial_rotary_factor")).value_or(1) == 1,
          "partial_rotary_factor is set, which is not supported");
  for (const auto& [key, value] : json.entries()) {
    require(!key.starts_with("quantization"), "its weights are quantized; use the float model, or a GGUF file");
    if (!hybrid && key.starts_with("layer_types.") && json.get_string(key) != "full_attention") {
      fail("layer_types holds {}; only full_attention is supported", quote(json.get_string(key)));
    }
  }
}

// Llama 3 slows the pairs whose wavelength is long against the original context. GGUF holds that as a tensor.
Weight llama3_divisors(const FolderConfig& config, float base, int head_dim) {
  const auto parameter = [&](std::string_view name) { return config.json.get_float(rope_key(config.json, name)); };
  const double factor = parameter("factor");
  const double few_turns = parameter("low_freq_factor");
  const double many_turns = parameter("high_freq_factor");
  const double context = parameter("original_max_position_embeddings");
  std::vector<float> divisors;
  for (const float frequency : rope_frequencies(base, head_dim)) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - few_turns) / std::max(many_turns - few_turns, 1e-9), 0.0, 1.0);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  return make_weight("rope_freqs.weight", {head_dim / 2}, divisors);
}

void import_yarn(FolderConfig& config) {
  const auto parameter = [&](std::string_view name) { return config.json.find_float(rope_key(config.json, name)); };
  require(config.json.find_bool(rope_key(config.json, "truncate")).value_or(true),
          "YaRN without truncation is not supported");
  const int64_t context = config.size("max_position_embeddings");
  const int64_t original = config.size(rope_key(config.json, "original_max_position_embeddings"), context);
  const double factor = parameter("factor").value_or(static_cast<double>(context) / static_cast<double>(original));
  config.set("rope.scaling.type", std::string("yarn"));
  config.set_number("rope.scaling.factor", factor);
  config.set_size("rope.scaling.original_context_length", original);
  if (const auto turns = parameter("beta_fast")) config.set_number("rope.scaling.yarn_beta_fast", *turns);
  if (const auto turns = parameter("beta_slow")) config.set_number("rope.scaling.yarn_beta_slow", *turns);

  std::optional<double> magnitude = parameter("attention_factor");
  const double strength = parameter("mscale").value_or(0);
  const double all_dims_strength = parameter("mscale_all_dim").value_or(0);
  if (!magnitude && strength != 0 && all_dims_strength != 0) {
    magnitude = yarn_magnitude(factor, strength) / yarn_magnitude(factor, all_dims_strength);
  }
  // GGUF's key multiplies the usual magnitude.
  if (magnitude) config.set_number("rope.scaling.attn_factor", *magnitude / yarn_magnitude(factor));
}

void import_rope(FolderConfig& config, int head_dim, std::vector<Weight>& tensors) {
  const Metadata& json = config.json;
  const auto base = static_cast<float>(json.find_float(rope_key(json, "rope_theta")).value_or(10000));
  config.set_number("rope.freq_base", base);
  config.set_size("rope.dimension_count", head_dim);

  const std::string_view older_type = json.find_string("rope_scaling.type").value_or("default");
  const std::string_view type = json.find_string(rope_key(json, "rope_type")).value_or(older_type);
  if (type == "linear") {
    config.set("rope.scaling.type", std::string("linear"));
    config.set_number("rope.scaling.factor", json.get_float(rope_key(json, "factor")));
  } else if (type == "yarn") {
    import_yarn(config);
  } else if (type == "llama3") {
    tensors.push_back(llama3_divisors(config, base, head_dim));
  } else if (type != "default") {
    fail("the RoPE scaling {} is not supported; these are: default, linear, yarn, llama3", quote(type));
  }
}

void import_config(FolderConfig& config, std::vector<Weight>& tensors) {
  const Architecture& architecture = architecture_for_model_type(config.json.get_string("model_type"));
  refuse_unsupported(config.json, architecture.hybrid);
  config.gguf.set("general.architecture", std::string(architecture.name));

  const int64_t heads = config.size("num_attention_heads");
  const int64_t head_dim = config.size("head_dim", config.size("hidden_size") / heads);
  require(head_dim >= 1 && head_dim <= kMaxHeadDim, "the head size {} is out of range", head_dim);
  config.set_size("block_count", config.size("num_hidden_layers") + config.mtp_layers);
  if (config.mtp_layers > 0) config.set_size("nextn_predict_layers", config.mtp_layers);
  config.set_size("context_length", config.size("max_position_embeddings"));
  config.set_size("embedding_length", config.size("hidden_size"));
  if (config.json.contains("intermediate_size") || !config.json.contains("moe_intermediate_size")) {
    config.set_size("feed_forward_length", config.size("intermediate_size"));
  }
  config.set_size("vocab_size", config.size("vocab_size"));
  config.set_size("attention.head_count", heads);
  config.set_size("attention.head_count_kv", config.size("num_key_value_heads", heads));
  config.set_size("attention.key_length", head_dim);
  config.set_size("attention.value_length", head_dim);
  config.set_number("attention.layer_norm_rms_epsilon", config.json.find_float("rms_norm_eps").value_or(1e-6));
  const double turned =
      config.json.find_float(rope_key(config.json, "partial_rotary_factor")).value_or(architecture.hybrid ? 0.25 : 1);
  require(turned > 0 && turned <= 1, "partial_rotary_factor is {}, which is out of range", turned);
  import_rope(config, static_cast<int>(turned * static_cast<double>(head_dim)), tensors);
  if (architecture.import_config) architecture.import_config(config);
}

// Some models end in blocks that serve only to draft further tokens, and that num_hidden_layers does not count.
bool is_for_drafting(const FolderConfig& config, std::string_view name) {
  int64_t layer = 0;
  if (name.starts_with(kLayers)) std::from_chars(name.data() + kLayers.size(), name.data() + name.size(), layer);
  const int64_t layers = config.size("num_hidden_layers");
  return layer >= layers && layer - layers < config.json.find_int("num_nextn_predict_layers").value_or(0);
}

// The tensors that bear on text, named as in a model that has no other parts.
std::vector<Weight> text_model_tensors(const std::string& folder, FolderConfig& config) {
  const bool hybrid = architecture_for_model_type(config.json.get_string("model_type")).hybrid;
  std::vector<Weight> tensors;
  for (const Weight& tensor : read_safetensors_folder(folder)) {
    if (tensor->name.ends_with("rotary_emb.inv_freq")) continue;  // Older checkpoints saved what the config implies.
    if (is_for_drafting(config, tensor->name) || (hybrid && tensor->name.starts_with("model.visual."))) continue;
    auto renamed = std::make_shared<HostTensor>(*tensor);
    if (hybrid) renamed->name = with_mtp_as_layers(without_wrapper(tensor->name), config);
    tensors.push_back(std::move(renamed));
  }
  return tensors;
}

}  // namespace

int64_t FolderConfig::size(std::string_view json_key, std::optional<int64_t> fallback) const {
  if (fallback && !json.contains(json_key)) return *fallback;
  const int64_t value = json.get_int(json_key);
  require(value >= 1 && value <= kMaxSize, "{} is {}, which is out of range", json_key, value);
  return value;
}

void FolderConfig::set(std::string_view key, MetadataValue value) {
  gguf.set(fmt::format("{}.{}", gguf.get_string("general.architecture"), key), std::move(value));
}

std::optional<std::string> gguf_tensor_name(std::string_view folder_name) {
  const std::string own_name = without_wrapper(folder_name);
  const std::string_view name = own_name;
  const size_t last_dot = name.rfind('.');
  if (last_dot == std::string_view::npos) return std::nullopt;
  std::string_view module = name.substr(0, last_dot);
  std::span<const Renaming> renamings = kModelModules;
  std::string prefix;
  if (module.starts_with(kLayers)) {
    module.remove_prefix(kLayers.size());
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

Checkpoint import_folder(const std::string& folder) {
  const std::string config_path = folder + "/config.json";
  require(path_exists(config_path) || !is_peft_folder(folder), "{} is an adapter, not a model", folder);
  require(path_exists(config_path), "{} is not a Hugging Face model: it has no config.json", folder);
  FolderConfig config{.json = read_config(config_path)};
  Checkpoint checkpoint{.path = folder, .from_folder = true};
  const auto import = [&] {
    try {
      checkpoint.tensors.clear();
      import_config(config, checkpoint.tensors);
    } catch (const Error& error) {
      fail("cannot load {}: {}", config_path, error.what());
    }
  };
  import();
  const std::vector<Weight> tensors = text_model_tensors(folder, config);
  if (config.mtp_layers > 0) import();  // Only the tensors tell of those.
  checkpoint.metadata = std::move(config.gguf);

  const Architecture& architecture = architecture_of(checkpoint);
  bool has_head = config.json.find_bool("tie_word_embeddings").value_or(false);
  const int64_t vocabulary = config.size("vocab_size");
  for (const Weight& tensor : tensors) {
    if (const std::vector<Weight> pieces = expert_pieces(tensor); !pieces.empty()) {
      checkpoint.tensors.insert(checkpoint.tensors.end(), pieces.begin(), pieces.end());
      continue;
    }
    const std::optional<std::string> name = gguf_tensor_name(tensor->name);
    require(name.has_value(), "cannot load {}: tensor {} is no part of a supported model", folder, quote(tensor->name));
    require(name != "token_embd.weight" || tensor->shape.rows() == vocabulary,
            "cannot load {}: tensor {} has shape {}, but vocab_size is {}", folder, quote(tensor->name),
            tensor->shape.str(), vocabulary);
    has_head |= name == "output.weight";
    auto renamed = std::make_shared<HostTensor>(*tensor);
    renamed->name = *name;
    const auto imported =
        architecture.import_tensor ? architecture.import_tensor(config, renamed) : std::vector<Weight>{renamed};
    checkpoint.tensors.insert(checkpoint.tensors.end(), imported.begin(), imported.end());
  }
  require(has_head, "cannot load {}: tensor 'lm_head.weight' is missing, and the embeddings are not tied", folder);
  return checkpoint;
}

}  // namespace temper
