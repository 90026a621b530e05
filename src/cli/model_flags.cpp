#include "cli/model_flags.h"

namespace temper {

void ModelFlags::declare(Flags& flags) {
  flags.add("-m,--model", file, "A GGUF file or a Hugging Face folder").shown_as("PATH");
}

std::string ModelFlags::path() const {
  if (!given()) throw UsageError("name a model with -m");
  return file;
}

}  // namespace temper
