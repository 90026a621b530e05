#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/generator_flags.h"
#include "engine/benchmark.h"

namespace temper {

// What `bench` measures when it is given a drafter.
struct DraftBench {
  std::vector<KvTypes> kv_types;
  std::vector<BenchTask> tasks;  // A depth of 0 is the length of the prompt.
  std::optional<std::string> prompt_path;
  float temperature = 0;
  int repetitions = 1;
  bool warm_up = true;
  bool json = false;
};

void run_draft_bench(GeneratorFlags flags, DraftBench bench);

}  // namespace temper
