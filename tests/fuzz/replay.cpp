// Runs a target on each file of a folder, in place of libFuzzer, so that any build can test the seeds. A seed must get
// through unless its name starts with "refused": one that the target turns away at the door would guide no search.

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "core/log.h"
#include "fuzz/harness.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): that is how a finding shows.
  using namespace temper;
  TEMPER_ASSERT(argc == 2 && !std::filesystem::is_empty(argv[1]));
  set_log_level(LogLevel::Silent);
  bool failed = false;
  for (const auto& seed : std::filesystem::directory_iterator(argv[1])) {
    std::fprintf(stderr, "%s\n", seed.path().c_str());
    std::ifstream file(seed.path(), std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    std::string refusal;
    try {
      fuzz::run(fuzz::Input(bytes));
    } catch (const Error& error) {
      refusal = error.what();
    }
    if (refusal.empty() != seed.path().filename().string().starts_with("refused")) continue;
    std::fprintf(stderr, "FAILED: %s\n", refusal.empty() ? "it is accepted" : refusal.c_str());
    failed = true;
  }
  return failed;
}
