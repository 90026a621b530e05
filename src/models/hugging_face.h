#pragma once

#include <string>

#include "models/checkpoint.h"

namespace temper {

// A Hugging Face folder's config.json and tensors: everything but the tokenizer.
Checkpoint import_folder(const std::string& folder);

}  // namespace temper
