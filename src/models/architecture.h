#pragma once

// To add an architecture, write its file in models/architectures and list it in architecture.cpp.

#include <span>
#include <string_view>
#include <vector>

#include "models/adapter.h"
#include "models/checkpoint.h"
#include "models/model.h"
#include "ops/rope_store.h"

namespace temper {

class FolderConfig;
class Loader;

struct Architecture {
  std::string_view name;                      // GGUF's general.architecture.
  std::vector<std::string_view> model_types;  // The model_type values of config.json that it runs.
  // In a folder it is always Halves.
  RopePairing gguf_pairing = RopePairing::Halves;
  bool hybrid = false;  // A folder may name other layer_types than attention, and its RoPE turns a part of each head.
  // Turns whatever config.json says beyond the usual sizes into GGUF keys, or refuses it.
  void (*import_config)(FolderConfig& config) = nullptr;
  // What a GGUF file holds in place of one of a folder's tensors, which already has its GGUF name.
  std::vector<Weight> (*import_tensor)(const FolderConfig& config, const Weight& tensor) = nullptr;
  Model (*load)(Loader& loader) = nullptr;
};

// Both refuse an unknown one, listing those that are supported.
const Architecture& architecture_of(const Checkpoint& checkpoint);
const Architecture& architecture_for_model_type(std::string_view model_type);

// Whether to load the block for multi-token prediction. Yes refuses a model that has none.
enum class WithMtp { No, IfPresent, Yes };

// Checks every size and shape, and refuses a checkpoint that holds anything which the model would leave out.
// The same goes for the adapters, which come from open_adapter.
Model load_model(const Checkpoint& checkpoint, std::span<const Adapter> adapters = {}, WithMtp mtp = WithMtp::No);

}  // namespace temper
