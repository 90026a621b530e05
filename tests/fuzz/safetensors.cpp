// A Hugging Face folder: safetensors, their index and config.json, and perhaps a PEFT adapter beside them.

#include "files/safetensors.h"

#include <filesystem>

#include "fuzz/models.h"
#include "models/peft.h"

void temper::fuzz::run(const Input& input) {
  const std::string folder = input.folder();
  int64_t unclaimed_bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) unclaimed_bytes += file.file_size();
  for (const Weight& tensor : read_safetensors_folder(folder)) {
    TEMPER_ASSERT(std::ssize(tensor->bytes) == size_bytes(tensor->dtype, tensor->shape.elements()));
    unclaimed_bytes -= std::ssize(tensor->bytes);
  }
  TEMPER_ASSERT(unclaimed_bytes > 0);
  load_files(folder, is_peft_folder(folder) ? folder : "");
}
