// The text models of Qwen3.5 and Qwen3.6, dense or with experts. Most blocks mix with a gated delta net, and the others
// with gated attention. Their RoPE has sections for an image's rows and columns, which for text all turn alike.

#include <algorithm>
#include <cmath>

#include "files/file_io.h"
#include "models/delta_net.h"
#include "models/experts.h"
#include "models/folder_config.h"
#include "models/mtp.h"

namespace temper {
namespace {

// Temper goes by a block's tensors. These keys are how other readers of a converted file tell the two kinds apart.
void import_layer_types(FolderConfig& config) {
  const int64_t layers = config.size("num_hidden_layers");
  std::vector<bool> recurrent;
  while (const auto type = config.json.find_string(fmt::format("layer_types.{}", recurrent.size()))) {
    require(type == "linear_attention" || type == "full_attention",
            "layer_types holds {}; these are supported: linear_attention, full_attention", quote(*type));
    recurrent.push_back(type == "linear_attention");
  }
  const int64_t interval = recurrent.empty()
                               ? config.size("full_attention_interval", 4)
                               : std::find(recurrent.begin(), recurrent.end(), false) - recurrent.begin() + 1;
  config.set_size("full_attention_interval", interval);
  bool regular = true;
  for (int64_t i = 0; i < std::ssize(recurrent); ++i) regular &= recurrent[i] == ((i + 1) % interval != 0);
  if (regular) return;
  require(std::ssize(recurrent) == layers, "layer_types lists {} layers, of {}", recurrent.size(), layers);
  recurrent.resize(layers + config.mtp_layers);
  config.set("attention.recurrent_layers", std::move(recurrent));
}

void import_dense_config(FolderConfig& config) {
  import_layer_types(config);
  const int64_t value_heads = config.size("linear_num_value_heads");
  const int64_t values = value_heads * config.size("linear_value_head_dim");
  require(values <= kMaxSize, "the delta net has {} values, which is out of range", values);
  config.set_size("ssm.conv_kernel", config.size("linear_conv_kernel_dim"));
  config.set_size("ssm.state_size", config.size("linear_key_head_dim"));
  config.set_size("ssm.group_count", config.size("linear_num_key_heads"));
  config.set_size("ssm.time_step_rank", value_heads);
  config.set_size("ssm.inner_size", values);
  std::vector<int32_t> sections = {11, 11, 10, 0};
  for (int i = 0; i < 3; ++i) {
    const auto given = config.json.find_int(fmt::format("rope_parameters.mrope_section.{}", i));
    sections[i] = static_cast<int32_t>(given.value_or(sections[i]));
  }
  config.set("rope.dimension_sections", std::move(sections));
}

void import_experts_config(FolderConfig& config) {
  import_dense_config(config);
  config.set_size("expert_count", config.size("num_experts"));
  config.set_size("expert_used_count", config.size("num_experts_per_tok"));
  config.set_size("expert_feed_forward_length", config.size("moe_intermediate_size"));
  config.set_size("expert_shared_feed_forward_length", config.size("shared_expert_intermediate_size"));
}

template <class Change>
Weight changed(const HostTensor& tensor, Change change) {
  std::vector<float> values = floats_of(tensor);
  std::ranges::transform(values, values.begin(), change);
  return make_weight(tensor.name, tensor.shape, values);
}

// A folder holds each norm's gain less one, except the delta net's, and the logarithm of each rate of decay.
std::vector<Weight> import_tensor(const FolderConfig& /*config*/, const Weight& source) {
  constexpr std::string_view kUsualName = "ffn_norm.weight";
  HostTensor tensor = *source;
  std::string& name = tensor.name;
  if (name.ends_with(kUsualName)) name.replace(name.rfind(kUsualName), kUsualName.size(), "post_attention_norm.weight");
  if (name.ends_with(".ssm_a")) return {changed(tensor, [](float logarithm) { return -std::exp(logarithm); })};
  if (name.ends_with("norm.weight") && !name.ends_with("ssm_norm.weight")) {
    return {changed(tensor, [](float gain) { return gain + 1; })};
  }
  if (name.ends_with("ssm_conv1d.weight")) tensor.shape = {tensor.shape.rows(), tensor.shape.columns()};
  return {std::make_shared<const HostTensor>(std::move(tensor))};
}

Model load(Loader& loader, const std::optional<ExpertSizes>& experts) {
  Sizes sizes = read_sizes(loader);
  const bool drafts = set_aside_mtp_blocks(loader, sizes);
  const DeltaShape delta = read_delta_shape(loader);
  const Rotary rotary = load_rotary(loader, sizes.kv.key_dim);
  require(sizes.kv.key_dim == sizes.kv.value_dim, "gated attention needs keys and values of one size, not {} and {}",
          sizes.kv.key_dim, sizes.kv.value_dim);

  const auto load_block = [&](const BlockLoader& block) -> Block {
    const bool recurrent = block.layer < sizes.layers && has_delta_net(block);
    return {.mixer_norm = block.norm("attn_norm"),
            .mixer =
                recurrent ? load_delta_net(block, delta) : block.attention(rotary, {.head_norms = true, .gated = true}),
            .feed_forward_norm = block.norm("post_attention_norm"),
            .feed_forward = experts ? load_experts(block, *experts) : block.swiglu()};
  };
  Model model = load_ends(loader, sizes);
  for (int layer = 0; layer < sizes.layers; ++layer) model.blocks.push_back(load_block({loader, sizes, layer}));
  if (drafts) {
    const BlockLoader block{loader, sizes, sizes.layers};
    model.mtp = load_mtp(block, model, load_block(block));
  }
  return model;
}

Model load_dense(Loader& loader) { return load(loader, std::nullopt); }

Model load_with_experts(Loader& loader) {
  ExpertSizes experts = read_expert_sizes(loader, {.gating = Gating::Softmax, .normalize = true});
  experts.gated_shared = true;
  return load(loader, experts);
}

}  // namespace

extern const Architecture kQwen35{.name = "qwen35",
                                  .model_types = {"qwen3_5", "qwen3_5_text"},
                                  .hybrid = true,
                                  .import_config = import_dense_config,
                                  .import_tensor = import_tensor,
                                  .load = load_dense};

extern const Architecture kQwen35Moe{.name = "qwen35moe",
                                     .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
                                     .hybrid = true,
                                     .import_config = import_experts_config,
                                     .import_tensor = import_tensor,
                                     .load = load_with_experts};

}  // namespace temper
