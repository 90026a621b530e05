#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"
#include "files/metadata.h"

namespace temper {

// A GGUF file or a Hugging Face folder, seen as GGUF's keys and tensor names. No weight is copied.
struct Checkpoint {
  std::string path;
  Metadata metadata;
  std::vector<Weight> tensors;
  std::vector<std::string> shards;  // Of a GGUF file.
  bool from_folder = false;         // Its tensors have the types and the order of `transformers`: see gguf_order.h.

  // Throws if writing `output` would replace a file of the model's weights.
  void require_not_at(const std::string& output) const;
};

// A folder's tokenizer is in files of its own, which a model that is given ids need not have.
enum class WithTokenizer : bool { No, Yes };

Checkpoint open_checkpoint(const std::string& path, WithTokenizer tokenizer = WithTokenizer::Yes);

// The 7 of "blk.7.attn_q.weight".
std::optional<int> layer_of(std::string_view name);

std::vector<float> floats_of(const HostTensor& tensor);

}  // namespace temper
