// GGUF files, whole or split: "model.gguf" and perhaps "adapter.gguf", from their bytes to a loaded model.

#include "files/gguf.h"

#include <filesystem>

#include "fuzz/models.h"

void temper::fuzz::run(const Input& input) {
  const std::string folder = input.folder();
  const std::string whole = folder + "/model.gguf";
  const std::string path = path_exists(whole) ? whole : folder + "/model-00002-of-00002.gguf";
  const GgufFile file = read_gguf(path);
  TEMPER_ASSERT(read_gguf_metadata(path).entries().size() == file.metadata.entries().size());

  int64_t unclaimed_bytes = 0;
  for (const std::string& shard : file.paths) unclaimed_bytes += std::filesystem::file_size(shard);
  for (const Weight& tensor : file.tensors) {
    TEMPER_ASSERT(std::ssize(tensor->bytes) == size_bytes(tensor->dtype, tensor->shape.elements()));
    unclaimed_bytes -= std::ssize(tensor->bytes);
  }
  TEMPER_ASSERT(unclaimed_bytes > 0);
  load_files(path, path_exists(folder + "/adapter.gguf") ? folder + "/adapter.gguf" : "");
}
