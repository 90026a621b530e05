#pragma once

// The names of a Hugging Face folder's tensors, and GGUF's for the same.

#include <optional>
#include <string>
#include <string_view>

namespace temper {

constexpr std::string_view kFolderLayers = "model.layers.";

// A model that also sees images keeps its text model one level down. This is the name without that level.
std::string without_wrapper(std::string_view name);

// "model.layers.3.mlp.up_proj.weight" is "blk.3.ffn_up.weight". Nothing, for a name that is not known.
std::optional<std::string> gguf_tensor_name(std::string_view name);

}  // namespace temper
