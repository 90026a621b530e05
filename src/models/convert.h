#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "models/checkpoint.h"
#include "models/convert_mix.h"

namespace temper {

struct ConvertOptions {
  int threads = 1;
  // Told, on the calling thread, how many bytes of tensors have been written. It may throw to stop the work.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> on_progress = [](int64_t, int64_t) {};
};

struct ConvertResult {
  int64_t weights = 0;
  int64_t tensor_bytes = 0;
  int64_t file_bytes = 0;
};

// Writes the checkpoint as one GGUF file, whose bytes do not depend on the number of threads. On any failure, what was
// at `path` is left as it was.
ConvertResult convert(const Checkpoint& source, const Mix& mix, const std::string& path, const ConvertOptions& options);

}  // namespace temper
