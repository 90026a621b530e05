#pragma once

#include "files/file_io.h"
#include "fuzz/harness.h"
#include "models/architecture.h"
#include "models/gguf_order.h"
#include "models/stacks.h"

namespace temper::fuzz {

// All that is done with a model's files before a device sees them, for running and for converting.
inline void load_files(const std::string& model_path, const std::string& adapter_path) {
  const Checkpoint checkpoint = open_checkpoint(model_path, WithTokenizer::No);
  std::vector<Adapter> adapters;
  if (!adapter_path.empty()) adapters.push_back(open_adapter(adapter_path, checkpoint));
  const Model model = load_model(checkpoint, adapters, WithMtp::IfPresent);
  TEMPER_ASSERT(model.vocabulary() > 0 && model.width() > 0 && !model.blocks.empty());
  for (const Stack& stack : stacks_of(checkpoint)) {
    for (const Weight& piece : stack.pieces) {
      TEMPER_ASSERT(piece != nullptr);
      in_gguf_order(checkpoint, piece);
    }
  }
}

}  // namespace temper::fuzz
