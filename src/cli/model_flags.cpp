#include "cli/model_flags.h"

#include "files/hub.h"

namespace temper {

void ModelFlags::declare(Flags& flags) {
  flags.add("-m,--model", file, "A GGUF file or a Hugging Face folder").shown_as("PATH");
  flags.add("-hf,--hf-repo", repository, "A model on Hugging Face").shown_as("OWNER/NAME[:QUANT]");
}

std::string ModelFlags::path() const {
  if (!given()) throw UsageError("name a model with -m or -hf");
  if (!file.empty() && !repository.empty()) throw UsageError("give -m or -hf, not both");
  return file.empty() ? resolve_hub_model(repository) : file;
}

}  // namespace temper
