#include "models/gguf_order.h"

#include <algorithm>
#include <numeric>

#include "files/file_io.h"
#include "models/architecture.h"

namespace temper {
namespace {

bool has(std::string_view name, std::string_view part) { return name.find(part) != std::string_view::npos; }

int64_t size_of(const Checkpoint& checkpoint, std::string_view key) {
  return checkpoint.metadata.find_int(fmt::format("{}.{}", architecture_of(checkpoint).name, key)).value_or(0);
}

int64_t rows_of(const Shape& shape) { return shape.rank() > 0 && shape.elements() > 0 ? shape[0] : 0; }

Permutation adjacent_pairs(const Checkpoint& checkpoint, std::string_view name, const Shape& shape) {
  if (architecture_of(checkpoint).gguf_pairing == RopePairing::Halves) return {};
  int64_t head_dim = size_of(checkpoint, "attention.key_length");
  if (head_dim == 0) {
    head_dim =
        size_of(checkpoint, "embedding_length") / std::max<int64_t>(size_of(checkpoint, "attention.head_count"), 1);
  }
  const int64_t rows = rows_of(shape);
  require(rows > 0 && head_dim > 0 && head_dim % 2 == 0 && rows % head_dim == 0,
          "tensor {} has shape {}, which is not heads of {}", quote(name), shape.str(), head_dim);
  Permutation order(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t element = row % head_dim;
    order[row] = row - element + element / 2 + element % 2 * (head_dim / 2);
  }
  return order;
}

// Of `count` rows or columns that end in the value heads: a number of each, or else all of its values.
Permutation dealt_value_heads(const Checkpoint& checkpoint, std::string_view name, int64_t count, bool one_a_head) {
  const int64_t key_heads = size_of(checkpoint, "ssm.group_count");
  const int64_t heads = size_of(checkpoint, "ssm.time_step_rank");
  if (key_heads <= 0 || heads <= key_heads) return {};
  const int64_t head_size = one_a_head ? 1 : size_of(checkpoint, "ssm.inner_size") / heads;
  require(heads % key_heads == 0 && head_size > 0 && head_size <= count / heads,
          "tensor {} does not hold {} value heads for {} key heads", quote(name), heads, key_heads);
  Permutation order(count);
  std::iota(order.begin(), order.end(), 0);
  const int64_t first = count - heads * head_size;
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t grouped = head % key_heads * (heads / key_heads) + head / key_heads;
    std::iota(order.begin() + first + head * head_size, order.begin() + first + (head + 1) * head_size,
              first + grouped * head_size);
  }
  return order;
}

}  // namespace

Permutation gguf_row_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape) {
  if (has(name, ".attn_q.") || has(name, ".attn_k.")) return adjacent_pairs(checkpoint, name, shape);
  const bool one_a_head = has(name, ".ssm_a") || has(name, ".ssm_beta.") || has(name, ".ssm_dt.");  // With ssm_alpha.
  if (one_a_head || has(name, ".attn_qkv.") || has(name, ".attn_gate.") || has(name, ".ssm_conv1d.")) {
    return dealt_value_heads(checkpoint, name, rows_of(shape), one_a_head);
  }
  return {};
}

Permutation gguf_column_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape) {
  return name.ends_with(".ssm_out.weight") ? dealt_value_heads(checkpoint, name, shape.columns(), false)
                                           : Permutation{};
}

Permutation inverse(const Permutation& order) {
  Permutation undone(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) undone[order[i]] = i;
  return undone;
}

Weight reordered(const Weight& tensor, const Permutation& rows, const Permutation& columns) {
  if (rows.empty() && columns.empty()) return tensor;
  if (!columns.empty() && is_quantized(tensor->dtype)) {
    return reordered(make_weight(tensor->name, tensor->shape, floats_of(*tensor)), rows, columns);
  }
  const int64_t row_bytes = std::ssize(tensor->bytes) / tensor->shape[0];
  std::vector<std::byte> bytes(tensor->bytes.size());
  for (int64_t row = 0; row < tensor->shape[0]; ++row) {
    const std::byte* source = tensor->bytes.data() + (rows.empty() ? row : rows[row]) * row_bytes;
    std::byte* target = bytes.data() + row * row_bytes;
    if (columns.empty()) std::copy_n(source, row_bytes, target);
    const int64_t size = columns.empty() ? 0 : row_bytes / std::ssize(columns);
    for (const int64_t column : columns) target = std::copy_n(source + column * size, size, target);
  }
  tensor->release_pages(tensor->bytes);
  return make_weight(tensor->name, tensor->dtype, tensor->shape, std::move(bytes));
}

Weight in_gguf_order(const Checkpoint& checkpoint, const Weight& tensor) {
  if (!checkpoint.from_folder) return tensor;
  return reordered(tensor, gguf_row_order(checkpoint, tensor->name, tensor->shape),
                   gguf_column_order(checkpoint, tensor->name, tensor->shape));
}

}  // namespace temper
