#include "models/folder_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numbers>

#include "files/file_io.h"
#include "files/json.h"
#include "models/architecture.h"
#include "models/rotary.h"

namespace temper {
namespace {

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

Metadata read_folder_config(const std::string& path) {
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

void import_folder_config(FolderConfig& config, std::vector<Weight>& tensors) {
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

}  // namespace temper
