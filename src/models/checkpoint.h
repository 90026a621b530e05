#pragma once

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
  bool from_folder = false;  // Its tensors have the types and the row order of `transformers`: see in_gguf_order.
};

// A folder's tokenizer is in files of its own, which a model that is given ids need not have.
enum class WithTokenizer : bool { No, Yes };

Checkpoint open_checkpoint(const std::string& path, WithTokenizer tokenizer = WithTokenizer::Yes);

// For each row of the model's tensor `name`, of this shape, in a GGUF file: the row that it is in a folder. Empty where
// the two orders are the same.
std::vector<int64_t> gguf_row_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape);

// One of the checkpoint's tensors with its rows as a GGUF file holds them. That is the tensor itself, except for the
// queries and keys of a llama folder, which are copied so that the rows that RoPE turns together are adjacent.
Weight in_gguf_order(const Checkpoint& checkpoint, const Weight& tensor);

}  // namespace temper
