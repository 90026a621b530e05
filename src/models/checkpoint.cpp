#include "models/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "files/file_io.h"
#include "files/gguf.h"
#include "models/architecture.h"
#include "models/hugging_face.h"
#include "quant/codec.h"
#include "text/hf_tokenizer.h"

namespace temper {

void Checkpoint::require_not_at(const std::string& output) const {
  std::error_code missing;
  const auto is_output = [&](const std::filesystem::path& file) {
    return std::filesystem::equivalent(file, output, missing);
  };
  bool is_read = is_output(path) || std::ranges::any_of(shards, is_output);
  for (const auto& entry : std::filesystem::directory_iterator(path, missing)) {
    is_read |= entry.path().extension() == ".safetensors" && is_output(entry.path());
  }
  require(!is_read, "{} is the model being read; give the output another name", output);
}

Checkpoint open_checkpoint(const std::string& path, WithTokenizer tokenizer) {
  if (!is_folder(path)) {
    require(!path.ends_with(".safetensors"), "{} is only a model's weights: name the folder that holds it", path);
    GgufFile file = read_gguf(path);
    return {.path = path,
            .metadata = std::move(file.metadata),
            .tensors = std::move(file.tensors),
            .shards = std::move(file.paths)};
  }
  Checkpoint checkpoint = import_folder(path);
  if (tokenizer == WithTokenizer::Yes) {
    const std::string key = fmt::format("{}.vocab_size", architecture_of(checkpoint).name);
    checkpoint.metadata.merge(read_hf_tokenizer(path, checkpoint.metadata.get_int(key)));
  }
  return checkpoint;
}

std::optional<int> layer_of(std::string_view name) {
  int layer = -1;
  if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
  return layer >= 0 ? std::optional(layer) : std::nullopt;
}

std::vector<float> floats_of(const HostTensor& tensor) {
  require(tensor.dtype != DType::I32, "tensor {} holds integers, not weights", quote(tensor.name));
  std::vector<float> values(tensor.shape.elements());
  decode(tensor.dtype, tensor.bytes.data(), values);
  return values;
}

}  // namespace temper
