#pragma once

// Where a GGUF file's rows and columns lie otherwise than a folder's: llama's queries and keys, so that the rows which
// RoPE turns together are adjacent; and a delta net's value heads, so that head h reads key head h % key_heads.

#include <span>
#include <string_view>
#include <vector>

#include "models/checkpoint.h"

namespace temper {

// For each row or column in a GGUF file, the one that it is in a folder. Empty where the two orders are the same.
using Permutation = std::vector<int64_t>;

// Of the model's tensor `name`, of this shape. A vector has rows of one element.
Permutation gguf_row_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape);
Permutation gguf_column_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape);

Permutation inverse(const Permutation& order);
// The tensor itself if both orders are empty, or else a copy whose row i is its row rows[i], and likewise for columns.
Weight reordered(const Weight& tensor, const Permutation& rows, const Permutation& columns);

// One of the checkpoint's tensors as a GGUF file holds it.
Weight in_gguf_order(const Checkpoint& checkpoint, const Weight& tensor);

}  // namespace temper
