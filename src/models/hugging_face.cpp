#include "models/hugging_face.h"

#include <algorithm>
#include <charconv>

#include "files/file_io.h"
#include "files/safetensors.h"
#include "models/architecture.h"
#include "models/folder_config.h"
#include "models/folder_names.h"
#include "models/peft.h"
#include "models/stacks.h"

namespace temper {
namespace {

constexpr std::string_view kMtpLayers = "mtp.layers.";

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
  return fmt::format("{}{}.{}", kFolderLayers, config.size("num_hidden_layers") + layer, name);
}

// Some models end in blocks that serve only to draft further tokens, and that num_hidden_layers does not count.
bool is_for_drafting(const FolderConfig& config, std::string_view name) {
  int64_t layer = 0;
  if (name.starts_with(kFolderLayers))
    std::from_chars(name.data() + kFolderLayers.size(), name.data() + name.size(), layer);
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

Checkpoint import_folder(const std::string& folder) {
  const std::string config_path = folder + "/config.json";
  require(path_exists(config_path) || !is_peft_folder(folder), "{} is an adapter, not a model", folder);
  require(path_exists(config_path), "{} is not a Hugging Face model: it has no config.json", folder);
  FolderConfig config{.json = read_folder_config(config_path)};
  Checkpoint checkpoint{.path = folder, .from_folder = true};
  const auto import = [&] {
    try {
      checkpoint.tensors.clear();
      import_folder_config(config, checkpoint.tensors);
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
