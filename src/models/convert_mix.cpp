#include "models/convert_mix.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "core/error.h"
#include "models/checkpoint.h"

namespace temper {
namespace {

using enum DType;
using Place = Mix::Place;

template <int kCount>
bool first(const Place& place) {
  return place.index < kCount;
}

template <int kParts>
bool first_of_parts(const Place& place) {
  return place.index < place.count / kParts;
}

// The first and last eighths, and every third between them.
bool spread(const Place& place) {
  const int64_t inner = place.index - place.count / 8;
  return inner < 0 || inner % 3 == 2 || place.index >= 7 * place.count / 8;
}

// Values that many heads share are few, so precision is cheap there.
bool shared(const Place& place) { return place.queries_per_key >= 4; }

// clang-format off
constexpr Mix kMixes[] = {
  // name     id  base    attention value           FFN down                          attention output
  {"F32",      0, F32},
  {"F16",      1, F16},
  {"BF16",    32, BF16},
  {"Q8_0",     7, Q8_0},
  {"Q6_K",    18, Q6_K},
  {"Q5_K_M",  17, Q5_K,   {Q5_K, Q6_K, spread},     {Q5_K, Q6_K, spread}},
  {"Q5_K_S",  16, Q5_K},
  {"Q5_1",     9, Q5_1},
  {"Q5_0",     8, Q5_0},
  {"Q4_K_M",  15, Q4_K,   {Q4_K, Q6_K, spread},     {Q4_K, Q6_K, spread}},
  {"Q4_K_S",  14, Q4_K,   {Q4_K, Q5_K, first<4>},   {Q4_K, Q5_K, first_of_parts<8>}},
  {"Q4_1",     3, Q4_1},
  {"Q4_0",     2, Q4_0},
  {"IQ4_NL",  25, IQ4_NL, {IQ4_NL, Q5_K, shared},   {IQ4_NL, Q5_K, first_of_parts<8>}},
  {"IQ4_XS",  30, IQ4_XS, {IQ4_XS, Q5_K, shared},   {IQ4_XS, Q5_K, first_of_parts<8>}},
  {"Q3_K_L",  13, Q3_K,   {Q5_K},                   {Q5_K},                           Q5_K},
  {"Q3_K_M",  12, Q3_K,   {Q4_K, Q5_K, first<2>},   {Q4_K, Q5_K, first_of_parts<16>}, Q4_K},
  {"Q3_K_S",  11, Q3_K},
  {"Q2_K",    10, Q2_K,   {Q3_K, Q4_K, shared},     {Q3_K},                           Q3_K},
};
// clang-format on

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

bool holds_values(std::string_view name) {
  return has(name, "attn_v.weight") || has(name, "attn_qkv.weight") || has(name, "attn_kv_b.weight");
}

// Norms, biases, routers and convolutions are small and sensitive, and are read as F32.
bool is_matrix(const GgufTensorInfo& tensor) {
  const auto named = [&](std::string_view part) { return has(tensor.name, part); };
  return tensor.shape.rows() > 1 && tensor.name.ends_with("weight") &&
         std::ranges::none_of(std::array{"_norm.", "ffn_gate_inp.", "conv1d", ".conv.", "position_embd", "token_types"},
                              named);
}

bool fits(DType dtype, const Shape& shape) { return shape.columns() % info(dtype).block_elements == 0; }

// For rows that are not whole blocks of 256: a format with blocks of 32 that is at least as precise.
DType with_short_blocks(DType dtype) {
  switch (dtype) {
    case Q2_K:
    case Q3_K:
      return Q4_0;
    case IQ4_XS:
      return IQ4_NL;
    case Q4_K:
      return Q5_0;
    case Q5_K:
      return Q5_1;
    default:
      return Q8_0;
  }
}

class Chooser {
 public:
  Chooser(const Mix& mix, const Metadata& metadata, std::span<const GgufTensorInfo> tensors) : mix_(mix) {
    const std::string_view architecture = metadata.find_string("general.architecture").value_or("");
    // A count may be given for each layer, and then the first stands for all.
    const auto count = [&](std::string_view suffix, int64_t otherwise) {
      const std::string key = fmt::format("{}.{}", architecture, suffix);
      if (!metadata.contains(key)) return otherwise;
      const auto counts = is_array(*metadata.find(key)) ? metadata.get_ints(key) : std::vector{metadata.get_int(key)};
      return counts.empty() ? otherwise : std::clamp<int64_t>(counts.front(), 0, INT32_MAX);
    };
    const int64_t heads = count("attention.head_count", 1);
    queries_per_key_ = heads / std::max<int64_t>(count("attention.head_count_kv", heads), 1);
    layers_ = count("block_count", 0);
    eight_experts_ = count("expert_count", 0) == 8;
    for (const GgufTensorInfo& tensor : tensors) {
      if (holds_values(tensor.name)) value_layers_.insert(layer_of(tensor.name).value_or(0));
      if (tensor.name == "output.weight") head_ = "output.weight";
    }
  }

  DType choose(const GgufTensorInfo& tensor) const {
    const std::string& name = tensor.name;
    const int layer = layer_of(name).value_or(0);
    if (is_float(mix_.base)) return mix_.base;
    if (name == head_) return mix_.base != Q8_0 && fits(mix_.base, tensor.shape) ? Q6_K : Q8_0;
    // Beside eight experts, attention is a small part of the file.
    if (eight_experts_ && (holds_values(name) || has(name, "attn_k.weight"))) return Q8_0;
    if (holds_values(name)) return for_values(layer);
    if (has(name, "ffn_down")) return follow(mix_.ffn_down, {layer, layers_, queries_per_key_});
    if (has(name, "attn_output.weight")) {
      const bool coarse = is_coarse(mix_.base) || mix_.base == Q2_K || mix_.base == IQ4_NL || mix_.base == IQ4_XS;
      return eight_experts_ && coarse ? Q5_K : mix_.attention_output;
    }
    return mix_.base;
  }

 private:
  static bool is_coarse(DType dtype) { return dtype == Q3_K || dtype == Q4_K; }

  static DType follow(const Mix::Rule& rule, const Place& place) {
    return rule.wants_finer != nullptr && rule.wants_finer(place) ? rule.finer : rule.usual;
  }

  DType for_values(int64_t layer) const {
    const int64_t index = std::distance(value_layers_.begin(), value_layers_.find(layer));
    const DType dtype = follow(mix_.attention_value, {index, std::ssize(value_layers_), queries_per_key_});
    const bool is_70b = layers_ == 80 && queries_per_key_ > 1;
    return is_70b && is_coarse(dtype) ? Q5_K : dtype;
  }

  const Mix& mix_;
  int64_t layers_;
  int64_t queries_per_key_;
  bool eight_experts_;
  std::set<int64_t> value_layers_;
  std::string_view head_ = "token_embd.weight";  // The tensor that gives the logits.
};

}  // namespace

const Mix& find_mix(std::string_view name) {
  std::string upper(name);
  for (char& letter : upper) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  for (const Mix& mix : kMixes) {
    if (mix.name == upper || mix.name == upper + "_M") return mix;
  }
  fail("{} is not a type that convert writes; it writes {}", quote(name), mix_names());
}

std::string mix_names() {
  std::string names;
  for (const Mix& mix : kMixes) names += fmt::format("{}{}", names.empty() ? "" : ", ", mix.name);
  return names;
}

int apply_mix(const Mix& mix, const Metadata& metadata, std::span<GgufTensorInfo> tensors) {
  const Chooser chooser(mix, metadata, tensors);
  int odd = 0;
  for (GgufTensorInfo& tensor : tensors) {
    if (tensor.dtype == I32) continue;
    tensor.dtype = is_matrix(tensor) ? chooser.choose(tensor) : F32;
    if (fits(tensor.dtype, tensor.shape)) continue;
    ++odd;
    tensor.dtype = fits(Q8_0, tensor.shape) ? with_short_blocks(tensor.dtype) : F16;
  }
  return odd;
}

}  // namespace temper
