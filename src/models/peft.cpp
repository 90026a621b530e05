#include "models/peft.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "files/file_io.h"
#include "files/json.h"
#include "files/safetensors.h"
#include "models/folder_names.h"
#include "models/name_pattern.h"

namespace temper {
namespace {

constexpr const char* kConfigFile = "/adapter_config.json";

// Keys that are read here, or that bear only on training or on which tensors were saved. Any other key must be off,
// so that a variant of LoRA that `peft` adds later is refused too.
constexpr std::string_view kUnderstoodKeys[] = {"alpha_pattern",
                                                "astra_config",
                                                "auto_mapping",
                                                "base_model_name_or_path",
                                                "corda_config",
                                                "ensure_weight_tying",
                                                "eva_config",
                                                "exclude_modules",
                                                "fan_in_fan_out",
                                                "inference_mode",
                                                "init_lora_weights",
                                                "layers_pattern",
                                                "layers_to_transform",
                                                "loftq_config",
                                                "lora_alpha",
                                                "lora_dropout",
                                                "lora_ga_config",
                                                "megatron_core",
                                                "peft_type",
                                                "peft_version",
                                                "qalora_group_size",
                                                "r",
                                                "rank_pattern",
                                                "revision",
                                                "runtime_config",
                                                "target_modules",
                                                "target_modules_to_tie",
                                                "task_type",
                                                "use_rslora"};

// The others, such as PiSSA, subtract the initial factors from the base model's weights.
constexpr std::string_view kPlainInitialisations[] = {"gaussian", "eva", "orthogonal", "nora"};

bool is_on(const Json& value) {
  if (value.is_structured()) return !value.empty();
  return !(value.is_null() || value == false || value == 0 || value == "none");
}

void refuse_unsupported(const Json& config) {
  require(config.is_object(), "adapter_config.json does not hold an object");
  const Json type = config.value("peft_type", Json());
  require(type == "LORA", "peft_type is {}; only LORA is supported", quote(type.dump()));
  for (const auto& item : config.items()) {
    if (std::ranges::count(kUnderstoodKeys, item.key()) > 0 || !is_on(item.value())) continue;
    fail("adapter_config.json sets {} to {}, which is not supported", quote(item.key()), quote(item.value().dump()));
  }
  if (const Json start = config.value("init_lora_weights", Json()); start.is_string()) {
    require(std::ranges::count(kPlainInitialisations, start.get<std::string>()) > 0,
            "init_lora_weights is {}, which is not supported: save the adapter as plain LoRA",
            quote(start.get<std::string>()));
  }
}

// A key of alpha_pattern is a regular expression for the end of a module's name, from one of its dots on.
NamePattern module_pattern(const std::string& key) {
  try {
    return NamePattern(fmt::format(R"(^(.*\.)?({})$)", key));
  } catch (const Error&) {
    fail("alpha_pattern holds {}, which is not a regular expression", quote(key));
  }
}

class Gains {
 public:
  explicit Gains(const Json& config)
      : alpha_(number(config.value("lora_alpha", Json()), "lora_alpha")),
        stabilised_(is_on(config.value("use_rslora", Json()))) {
    const Json patterns = config.value("alpha_pattern", Json());
    require(patterns.is_object() || !is_on(patterns), "alpha_pattern is not an object");
    if (!patterns.is_object()) return;
    for (const auto& item : patterns.items()) {
      patterns_.emplace_back(module_pattern(item.key()), number(item.value(), "a value of alpha_pattern"));
    }
  }

  // The first pattern that matches wins.
  double of(std::string_view module, int64_t rank) const {
    const auto found =
        std::ranges::find_if(patterns_, [&](const auto& entry) { return entry.first.is_found_in(module); });
    const double alpha = found == patterns_.end() ? alpha_ : found->second;
    return alpha / (stabilised_ ? std::sqrt(rank) : static_cast<double>(rank));
  }

 private:
  static double number(const Json& value, std::string_view what) {
    require(value.is_number(), "{} is {}, not a number", what, quote(value.dump()));
    return value.get<double>();
  }

  double alpha_;
  bool stabilised_;
  std::vector<std::pair<NamePattern, double>> patterns_;
};

enum class Role { Down, EmbeddingDown, Up, BaseCopy };

// The first that fits is meant.
constexpr std::pair<std::string_view, Role> kSuffixes[] = {
    {".lora_A.weight", Role::Down},  {".lora_B.weight", Role::Up},           {".lora_embedding_A", Role::EmbeddingDown},
    {".lora_embedding_B", Role::Up}, {".base_layer.weight", Role::BaseCopy}, {".weight", Role::BaseCopy}};

Weight transposed(const HostTensor& matrix) {
  require(matrix.shape.rank() == 2, "tensor {} has shape {}, not a matrix's", quote(matrix.name), matrix.shape.str());
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const int64_t size = size_bytes(matrix.dtype, 1);
  std::vector<std::byte> bytes(matrix.bytes.size());
  for (int64_t i = 0; i < rows * columns; ++i) {
    std::copy_n(matrix.row(i % rows) + i / rows * size, size, bytes.data() + i * size);
  }
  return make_weight(matrix.name, matrix.dtype, {columns, rows}, std::move(bytes));
}

void add_tensor(Adapter& adapter, const Weight& tensor, const Gains& gains) {
  constexpr std::string_view kPrefix = "base_model.model.";
  std::string_view module = tensor->name;
  if (module.starts_with(kPrefix)) module.remove_prefix(kPrefix.size());
  const auto* suffix =
      std::ranges::find_if(kSuffixes, [&](const auto& entry) { return module.ends_with(entry.first); });
  require(suffix != std::end(kSuffixes), "tensor {} is not a LoRA factor", quote(module));
  const std::string own_name = quote(module);
  module.remove_suffix(suffix->first.size());
  const std::optional<std::string> name = gguf_tensor_name(fmt::format("{}.weight", module));
  const Role role = suffix->second;

  if (role == Role::BaseCopy) {
    require(name == kEmbeddingName || name == kHeadName, "tensor {} is not a LoRA factor", own_name);
    auto renamed = std::make_shared<HostTensor>(*tensor);
    renamed->name = *name;
    adapter.base_copies.push_back(std::move(renamed));
    return;
  }
  require(name.has_value(), "tensor {} is for no matrix that can take an adapter", own_name);
  Factors& factors = adapter.matrices[*name];
  Weight& factor = role == Role::Up ? factors.up : factors.down;
  require(!factor, "tensor {} is there twice", own_name);
  factor = role == Role::EmbeddingDown ? transposed(*tensor) : tensor;
  if (role == Role::Up) factors.gain = gains.of(module, tensor->shape.columns());
}

}  // namespace

bool is_peft_folder(const std::string& path) { return is_folder(path) && path_exists(path + kConfigFile); }

Adapter import_peft_folder(const std::string& folder) {
  require(is_peft_folder(folder), "it is not a PEFT adapter: it has no adapter_config.json");
  const Json config = read_json_file(folder + kConfigFile);
  refuse_unsupported(config);
  const Gains gains(config);
  const std::string weights = folder + "/adapter_model.safetensors";
  require(path_exists(weights) || !path_exists(folder + "/adapter_model.bin"),
          "adapter_model.bin is a Python pickle, which is not read; save the adapter as safetensors");

  Adapter adapter{.path = folder, .from_folder = true};
  if (const Json base = config.value("base_model_name_or_path", Json()); base.is_string()) {
    adapter.base_model = base.get<std::string>();
  }
  for (const Weight& tensor : read_safetensors(weights)) add_tensor(adapter, tensor, gains);
  return adapter;
}

}  // namespace temper
