#include "models/checkpoint.h"

#include <algorithm>

#include "files/file_io.h"
#include "files/gguf.h"
#include "models/architecture.h"
#include "models/hugging_face.h"
#include "text/hf_tokenizer.h"

namespace temper {

Checkpoint open_checkpoint(const std::string& path, WithTokenizer tokenizer) {
  if (!is_folder(path)) {
    require(!path.ends_with(".safetensors"), "{} is only a model's weights: name the folder that holds it", path);
    GgufFile file = read_gguf(path);
    return {.path = path, .metadata = std::move(file.metadata), .tensors = std::move(file.tensors)};
  }
  Checkpoint checkpoint = import_folder(path);
  if (tokenizer == WithTokenizer::Yes) {
    const std::string key = fmt::format("{}.vocab_size", architecture_of(checkpoint).name);
    checkpoint.metadata.merge(read_hf_tokenizer(path, checkpoint.metadata.get_int(key)));
  }
  return checkpoint;
}

std::vector<int64_t> gguf_row_order(const Checkpoint& checkpoint, std::string_view name, const Shape& shape) {
  const auto is = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (!is(".attn_q.") && !is(".attn_k.")) return {};
  const Architecture& architecture = architecture_of(checkpoint);
  if (architecture.gguf_pairing == RopePairing::Halves) return {};

  const auto size = [&](std::string_view key) {
    return checkpoint.metadata.find_int(fmt::format("{}.{}", architecture.name, key)).value_or(0);
  };
  int64_t head_dim = size("attention.key_length");
  if (head_dim == 0) head_dim = size("embedding_length") / std::max<int64_t>(size("attention.head_count"), 1);
  const int64_t rows = shape.rank() > 0 ? shape[0] : 0;  // A bias has rows of one element.
  require(shape.elements() > 0 && rows > 0 && head_dim > 0 && head_dim % 2 == 0 && rows % head_dim == 0,
          "tensor {} has shape {}, which is not heads of {}", quote(name), shape.str(), head_dim);
  std::vector<int64_t> order(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t element = row % head_dim;
    order[row] = row - element + element / 2 + element % 2 * (head_dim / 2);
  }
  return order;
}

Weight in_gguf_order(const Checkpoint& checkpoint, const Weight& tensor) {
  if (!checkpoint.from_folder) return tensor;
  const std::vector<int64_t> order = gguf_row_order(checkpoint, tensor->name, tensor->shape);
  if (order.empty()) return tensor;
  const int64_t row_bytes = std::ssize(tensor->bytes) / std::ssize(order);
  std::vector<std::byte> bytes(tensor->bytes.size());
  for (int64_t row = 0; row < std::ssize(order); ++row) {
    std::copy_n(tensor->bytes.data() + order[row] * row_bytes, row_bytes, bytes.data() + row * row_bytes);
  }
  tensor->release_pages(tensor->bytes);
  return make_weight(tensor->name, tensor->dtype, tensor->shape, std::move(bytes));
}

}  // namespace temper
