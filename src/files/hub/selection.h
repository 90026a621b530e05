#pragma once

// Which files of a repository make up the model that was asked for. Only their names are looked at.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace temper::hub {

struct Reference {
  std::string repository;  // "owner/name"
  std::string quant;       // May be empty.
};

Reference parse_reference(std::string_view text);

// Every shard of the GGUF model whose name has the quant, in order. With no quant it takes Q4_K_M, else Q8_0, else the
// first by name, and returns nothing if there is no GGUF model. Throws for a quant or a shard that is not there.
std::vector<std::string> select_gguf(const Reference& reference, std::span<const std::string> paths);

// Those of `paths` that a folder of safetensors needs beside its weights: configuration, tokenizer and index.
std::vector<std::string> select_companions(std::span<const std::string> paths);

}  // namespace temper::hub
