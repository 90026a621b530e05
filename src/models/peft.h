#pragma once

// The folders that Hugging Face's `peft` library saves.

#include <string>

#include "models/adapter.h"

namespace temper {

bool is_peft_folder(const std::string& path);

// The first step of read_adapter, which goes on to check the factors.
Adapter import_peft_folder(const std::string& folder);

}  // namespace temper
