#pragma once

#include <string>
#include <vector>

#include "core/tensor.h"
#include "files/metadata.h"

namespace temper {

constexpr int kGgufDefaultAlignment = 32;

struct GgufFile {
  Metadata metadata;               // Of a split model, the first shard's, with its "split.*" keys.
  std::vector<Weight> tensors;     // In file order, with distinct names. Each keeps its mapping alive.
  std::vector<std::string> paths;  // Every shard.
};

// Maps a GGUF file of version 2 or 3. Any shard of a split model opens the whole model.
GgufFile read_gguf(const std::string& path);

// The metadata alone, whatever the formats of the tensors, and even if they have yet to be downloaded.
Metadata read_gguf_metadata(const std::string& path);

}  // namespace temper
