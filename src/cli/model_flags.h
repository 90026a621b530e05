#pragma once

#include <string>

#include "cli/flags.h"

namespace temper {

// -m and -hf: which model.
struct ModelFlags {
  std::string file;
  std::string repository;

  void declare(Flags& flags);
  bool given() const { return !file.empty() || !repository.empty(); }
  // A GGUF file or a Hugging Face folder, downloaded if need be. Throws UsageError unless just one flag was given.
  std::string path() const;
};

}  // namespace temper
