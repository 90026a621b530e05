#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

Metadata read_folder_config(const std::string& path);  // As FolderConfig::json has it.

// Fills `gguf`, or refuses the model. What GGUF holds as a tensor is added to `tensors`.
void import_folder_config(FolderConfig& config, std::vector<Weight>& tensors);

}  // namespace temper
