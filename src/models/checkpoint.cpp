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

Weight in_gguf_order(const Checkpoint& checkpoint, const Weight& tensor) {
  const auto is = [&](std::string_view part) { return tensor->name.find(part) != std::string::npos; };
  if (!checkpoint.from_folder || !(is(".attn_q.") || is(".attn_k."))) return tensor;
  const Architecture& architecture = architecture_of(checkpoint);
  if (architecture.gguf_pairing == RopePairing::Halves) return tensor;

  const int64_t head_dim = checkpoint.metadata.get_int(fmt::format("{}.attention.key_length", architecture.name));
  const int64_t rows = tensor->shape.rank() > 0 ? tensor->shape[0] : 0;  // A bias has rows of one element.
  require(rows > 0 && head_dim % 2 == 0 && rows % head_dim == 0, "tensor {} has shape {}, which is not heads of {}",
          quote(tensor->name), tensor->shape.str(), head_dim);
  const int64_t row_bytes = std::ssize(tensor->bytes) / rows;
  std::vector<std::byte> bytes(tensor->bytes.size());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t element = row % head_dim;
    const int64_t source = row - element + element / 2 + element % 2 * (head_dim / 2);
    std::copy_n(tensor->bytes.data() + source * row_bytes, row_bytes, bytes.data() + row * row_bytes);
  }
  tensor->release_pages(tensor->bytes);
  return make_weight(tensor->name, tensor->dtype, tensor->shape, std::move(bytes));
}

}  // namespace temper
