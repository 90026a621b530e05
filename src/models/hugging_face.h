#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "models/checkpoint.h"

namespace temper {

// A folder's config.json, on its way to becoming GGUF keys.
class FolderConfig {
 public:
  // Nested keys are joined by dots ("rope_scaling.factor", "layer_types.0"), and nulls are left out. Those of a
  // text_config stand as if they were at the top.
  Metadata json;
  Metadata gguf;
  int64_t mtp_layers = 0;  // Among the tensors, whatever config.json says: `transformers` drops them when it saves.

  int64_t size(std::string_view json_key, std::optional<int64_t> fallback = {}) const;  // From 1 to 2^30.
  // These put the architecture's name before the key.
  void set(std::string_view key, MetadataValue value);
  void set_size(std::string_view key, int64_t value) { set(key, static_cast<uint32_t>(value)); }
  void set_number(std::string_view key, double value) { set(key, static_cast<float>(value)); }
};

// Everything but the tokenizer.
Checkpoint import_folder(const std::string& folder);

// "model.layers.3.mlp.up_proj.weight" is "blk.3.ffn_up.weight". Nothing, for a name that is not known.
std::optional<std::string> gguf_tensor_name(std::string_view name);

}  // namespace temper
