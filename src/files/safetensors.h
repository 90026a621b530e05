#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace temper {

// Maps one file of F32, F16 or BF16 tensors. Each tensor keeps the mapping alive.
std::vector<Weight> read_safetensors(const std::string& path);

// What a model.safetensors.index.json names.
struct ShardIndex {
  std::vector<std::string> tensors;
  std::set<std::string> shards;  // Files beside it.
};

ShardIndex read_shard_index(const std::string& path);

// The weights of a Hugging Face folder: model.safetensors, or the shards that model.safetensors.index.json lists.
std::vector<Weight> read_safetensors_folder(const std::string& folder);

}  // namespace temper
