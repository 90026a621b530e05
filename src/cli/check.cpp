#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>

#include "cli/check_model.h"
#include "cli/command.h"
#include "core/log.h"
#include "tuner/checker.h"

namespace temper {
namespace {

constexpr const char* kWhole = "1/1";  // As a shard.
constexpr size_t kNotesShown = 2;      // For each case.

// Prints failures and skips as they come, and a line for each operator at the end.
class Report {
 public:
  explicit Report(bool verbose) : verbose_(verbose) {}

  void add(const Case& source, const CheckResult& result) {
    if (operators_.empty() || operators_.back().first != source.op) operators_.emplace_back(source.op, Tally{});
    operators_.back().second.add(result);
    total_.add(result);
    if (result.verdict == Verdict::Failed) {
      write_output(fmt::format("FAILED {}\n", source.title()));
      for (size_t i = 0; i < std::min(result.notes.size(), kNotesShown); ++i) {
        write_output(fmt::format("  {}\n", result.notes[i]));
      }
      if (result.notes.size() > kNotesShown)
        write_output(fmt::format("  and {} more\n", result.notes.size() - kNotesShown));
    } else if (result.verdict == Verdict::Skipped && (verbose_ || operators_.back().second.skipped == 1)) {
      write_output(fmt::format("skipped {}: {}\n", source.title(), result.notes.front()));
    }
  }

  // Returns the exit status.
  int finish(double seconds) const {
    write_output("operator     passed  failed  skipped  configurations  tolerance used\n");
    for (const auto& [op, tally] : operators_) {
      write_output(fmt::format("{:<12}{:>7}{:>8}{:>9}{:>16}{:>15.0f}%\n", op, tally.passed, tally.failed, tally.skipped,
                               tally.configurations, 100 * tally.tolerance_used));
    }
    log_info("took {:.1f} s", seconds);
    if (total_.skipped > 0) write_output(fmt::format("{} skipped, which this device cannot run\n", total_.skipped));
    write_output(fmt::format("{} passed, {} failed\n", total_.passed, total_.failed));
    return total_.failed == 0 && total_.passed > 0 ? 0 : 1;
  }

 private:
  struct Tally {
    int passed = 0;
    int failed = 0;
    int skipped = 0;
    int configurations = 0;
    double tolerance_used = 0;

    void add(const CheckResult& result) {
      passed += result.verdict == Verdict::Passed;
      failed += result.verdict == Verdict::Failed;
      skipped += result.verdict == Verdict::Skipped;
      configurations += result.configurations;
      tolerance_used = std::max(tolerance_used, result.tolerance_used);
    }
  };

  bool verbose_;
  std::vector<std::pair<std::string_view, Tally>> operators_;
  Tally total_;
};

std::vector<Case> shard_of(const std::vector<Case>& cases, const std::string& shard) {
  size_t index = 0;
  size_t count = 0;
  char slash = 0;
  std::istringstream text(shard);
  if (!(text >> index >> slash >> count) || !text.eof() || slash != '/' || index < 1 || index > count ||
      count > cases.size()) {
    throw UsageError(fmt::format("--shard is '{}'; it takes I/N, with 1 <= I <= N <= {}", shard, cases.size()));
  }
  std::vector<Case> taken;
  for (size_t i = index - 1; i < cases.size(); i += count) taken.push_back(cases[i]);
  return taken;
}

class CheckCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("--op", filter_.op, "Check only this operator").shown_as("NAME");
    flags.add("--filter", filter_.text, "Only cases whose names hold these words; commas part alternatives");
    flags.add("--shard", shard_, "Only every Nth case, from the Ith on, so that N runs share the work").shown_as("I/N");
    flags.add("--quick", filter_.quick, "Only the small cases");
    flags.add("--show-skipped", show_skipped_, "Name every skipped case, not just each operator's first");
    flags_.declare(flags);
  }

  int run() override {
    if (flags_.model.given()) {
      if (!filter_.op.empty() || !filter_.text.empty() || shard_ != kWhole) {
        throw UsageError("--op, --filter and --shard do not apply to a model");
      }
      return check_model(flags_, filter_.quick);
    }
    flags_.refuse_model_flags();
    const auto start = std::chrono::steady_clock::now();
    const std::vector<Case> cases = shard_of(check_cases(filter_), shard_);
    const OpenedDevice device = flags_.device.open();
    log_info("checking {} cases on {}", cases.size(), device.backend->device().description);
    const int cores = std::clamp<int>(std::thread::hardware_concurrency(), 1, 16);
    Report report(show_skipped_);
    check(*device.backend, cases, flags_.device.options.threads > 0 ? flags_.device.options.threads : cores,
          [&](const Case& source, const CheckResult& result) { report.add(source, result); });
    return report.finish(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }

 private:
  CaseFilter filter_;
  std::string shard_ = kWhole;
  bool show_skipped_ = false;
  EngineFlags flags_;
};

const CommandRegistration<CheckCommand> kCheck("check", "Compare every kernel and configuration with the reference");

}  // namespace
}  // namespace temper
