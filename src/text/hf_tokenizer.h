#pragma once

#include <cstdint>
#include <string>

#include "files/metadata.h"

namespace temper {

// The "tokenizer.*" keys of a GGUF file, chat templates included, for the tokenizer of a Hugging Face folder.
// The vocabulary is padded with unused tokens up to `min_size`, the number of rows in the model's embedding.
Metadata read_hf_tokenizer(const std::string& folder, int64_t min_size = 0);

// Metadata with the tokenizer of a GGUF file or a Hugging Face folder. No weights are needed.
Metadata read_tokenizer_metadata(const std::string& path);

}  // namespace temper
