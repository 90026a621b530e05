// The tuner's commands that need only logs: `tune pool`, `tune eval` and `tune report`.

#include <algorithm>
#include <chrono>

#include "cli/command.h"
#include "cli/tune_files.h"
#include "core/log.h"
#include "files/file_io.h"
#include "tuner/pool.h"
#include "tuner/report.h"

namespace temper {
namespace {

void declare_logs(Flags& flags, std::vector<std::string>& paths) {
  flags.add("LOGS", paths, "Sweep logs, or folders of them").shown_as("PATH...").required();
}

// Logs, and the tables to judge by them.
struct Evidence {
  std::vector<std::string> log_paths;
  std::string table_path;
  std::vector<tune::Log> devices;
  std::vector<TuningTable> tables;

  void declare(Flags& flags) {
    declare_logs(flags, log_paths);
    flags.add("--tables", table_path, "A table, or a folder of them (default: what these logs pool to)")
        .shown_as("PATH");
  }

  void read() {
    devices = read_usable_logs(log_paths);
    tables = table_path.empty() ? tune::pool(devices) : read_tables(table_path);
  }
};

class PoolCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_logs(flags, paths_);
    flags.add("-o,--output", folder_, "The folder that gets a table for each family").shown_as("DIR").required();
  }

  int run() override {
    const std::vector<TuningTable> tables = tune::pool(read_usable_logs(paths_));
    require(!tables.empty(), "the logs hold no point that may be used");
    for (const TuningTable& table : tables) write_table(fmt::format("{}/{}.table", folder_, table.family()), table);
    return 0;
  }

 private:
  std::vector<std::string> paths_;
  std::string folder_;
};

// The least of several passes over a device's problems.
void time_lookups(const tune::Log& device, const TuningTable& table) {
  using Clock = std::chrono::steady_clock;
  std::vector<Problem> problems;
  problems.reserve(device.points.size());
  for (const tune::Point& point : device.points) problems.push_back(point.problem.largest_problem());
  auto least = Clock::duration::max();
  size_t covered = 0;
  for (int pass = 0; pass < 100; ++pass) {
    covered = 0;
    const Clock::time_point start = Clock::now();
    for (size_t i = 0; i < problems.size(); ++i) {
      const Region& region = device.points[i].problem;
      covered += table.find(region.op, region.row_kind, problems[i]) != nullptr;
    }
    least = std::min(least, Clock::now() - start);
  }
  log_info("{}: {} rows cover {} of {} points; a lookup takes {:.0f} ns", device.stamp.device, table.rows().size(),
           covered, problems.size(), std::chrono::duration<double, std::nano>(least).count() / problems.size());
}

std::string score_row(const tune::Evaluation& device, std::string_view choices, const tune::Score& score) {
  return fmt::format("| {} | {} | {} | {} | {:.2f}% | {:.1f}% | {:.3f} |\n", device.stamp.device, device.stamp.family,
                     device.points, choices, 100 * score.share_of_best, 100 * score.worst_regret, score.gain);
}

class EvalCommand final : public Command {
 public:
  void declare(Flags& flags) override { evidence_.declare(flags); }

  int run() override {
    evidence_.read();
    const std::vector<tune::Evaluation> evaluations = tune::evaluate(evidence_.devices, evidence_.tables);
    require(!evaluations.empty(), "the logs hold no point that may be used");
    write_output("| Device | Family | Points | Choices | Share of best | Worst regret | Gain |\n");
    write_output("|---|---|--:|---|--:|--:|--:|\n");
    for (const tune::Evaluation& device : evaluations) {
      write_output(score_row(device, "cost model", device.untuned) + score_row(device, "in-sample", device.in_sample));
      if (device.held_out) write_output(score_row(device, "held out", *device.held_out));
    }
    for (const tune::Log& device : evidence_.devices) {
      const TuningTable* table = tune::table_of(evidence_.tables, device.stamp.family);
      if (table && !device.points.empty()) time_lookups(device, *table);
    }
    return 0;
  }

 private:
  Evidence evidence_;
};

class ReportCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    evidence_.declare(flags);
    flags.add("-o,--output", path_, "The page").shown_as("FILE");
  }

  int run() override {
    evidence_.read();
    write_file(path_, tune::html_report(evidence_.devices, evidence_.tables));
    log_info("wrote {}", path_);
    return 0;
  }

 private:
  Evidence evidence_;
  std::string path_ = "tuning-report.html";
};

const CommandRegistration<PoolCommand> kPool("tune pool", "Make a table for each device family from sweep logs");
const CommandRegistration<EvalCommand> kEval("tune eval", "Score tables against sweep logs");
const CommandRegistration<ReportCommand> kReport("tune report", "Draw sweep logs as one HTML page");

}  // namespace
}  // namespace temper
