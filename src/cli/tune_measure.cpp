// The tuner's commands that use a device: `tune sweep` and `tune cliffs`.

#include <algorithm>
#include <cctype>

#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/tune_files.h"
#include "core/log.h"
#include "files/file_io.h"
#include "tuner/cliffs.h"
#include "tuner/pool.h"
#include "tuner/sweep.h"

namespace temper {
namespace {

constexpr double kModelBudgetSeconds = 60;

void declare_filter(Flags& flags, CaseFilter& filter) {
  flags.add("--op", filter.op, "Time only this operator").shown_as("NAME");
  flags.add("--filter", filter.text, "Only problems whose names hold these words; commas part alternatives");
  flags.add("--quick", filter.quick, "Fewer and smaller problems");
}

// Notes each distinct operator that a plan holds.
struct OpCollector final : Selector {
  std::optional<Selection> select(const Op& op, Families families) override {
    if (seen.insert(describe(op)).second) ops.push_back(op);
    return CostModelSelector().select(op, families);
  }
  std::set<std::string> seen;
  std::vector<Op> ops;
};

// A new driver starts a new log.
std::string user_log_path(const tune::Stamp& stamp) {
  std::string name = stamp.driver.empty() ? stamp.device : stamp.device + ' ' + stamp.driver;
  std::ranges::replace_if(name, [](unsigned char letter) { return !std::isalnum(letter); }, '-');
  name.erase(std::unique(name.begin(), name.end(), [](char a, char b) { return a == '-' && b == '-'; }), name.end());
  return fmt::format("{}/{}-{}.jsonl", user_tuning_folder(), stamp.family, name);
}

class SweepCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("-o,--output", path_, "The log, which is resumed if it exists (default: one in your cache)")
        .shown_as("FILE");
    flags.add("--budget", budget_, "Stop after about this long; 0 is a minute for a model, and otherwise no limit")
        .shown_as("SECONDS")
        .at_least(0);
    flags.add("--install", install_,
              "Make your own table for this device's family from this log and your earlier ones");
    declare_filter(flags, filter_);
    engine_.declare(flags);
  }

  int run() override {
    require(!user_tuning_folder().empty() || (!path_.empty() && !install_), "neither XDG_CACHE_HOME nor HOME is set");
    engine_.device.tuning = "off";  // A sweep measures against the cost model.
    OpenedDevice device;
    const std::vector<tune::Walk> walks = open(device);
    const tune::Stamp stamp = stamp_of(device.backend->device(), engine_.device.options);
    require(!install_ || !stamp.emulated, "{} is no real device: its timings cannot be installed", stamp.device);
    if (path_.empty()) path_ = user_log_path(stamp);

    LogFile log(path_, stamp);
    tune::SweepOptions options{.earlier = log.earlier().points,
                               .record = [&](const tune::Point& point) { log.append(tune::to_line(point)); }};
    if (budget_ > 0 || engine_.model.given()) options.budget_seconds = budget_ > 0 ? budget_ : kModelBudgetSeconds;
    const tune::SweepCounts counts = tune::sweep(*device.backend, walks, options);
    log_info("{}: {} points timed, {} resumed, {} skipped", path_, counts.timed, counts.resumed, counts.skipped);
    if (counts.left + counts.unsteady > 0) {
      log_info("{} points are past the budget, and {} were unsteady; the same command goes on with them", counts.left,
               counts.unsteady);
    }
    if (install_) {
      const std::vector<TuningTable> tables = tune::pool(read_logs_to_install(path_), tune::Defaults::Keep);
      require(!tables.empty(), "there is nothing to install: {} has no steady point", path_);
      write_table(user_table_path(stamp.family), tables.front());
    }
    require(counts.wrong == 0, "{} configurations gave wrong results; please report them", counts.wrong);
    return 0;
  }

 private:
  // The model is let go before the sweep starts, which times random weights of its shapes.
  std::vector<tune::Walk> open(OpenedDevice& device) const {
    if (!engine_.model.given()) {
      engine_.refuse_model_flags();
      std::vector<tune::Walk> walks = tune::sweep_walks(filter_);
      device = engine_.device.open();
      return walks;
    }
    EngineFlags flags = engine_;
    flags.options.context = kPageTokens;
    const LoadedModel loaded = flags.load(WithTokenizer::No);
    OpCollector collector;
    {
      const Engine compiles_a_step(loaded.model, *loaded.device.backend, collector, loaded.fit(flags.options));
    }
    device = loaded.placed->main_device();
    return tune::model_walks(collector.ops, filter_);
  }

  std::string path_;
  double budget_ = 0;
  bool install_ = false;
  CaseFilter filter_;
  EngineFlags engine_;
};

class CliffsCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("-o,--output", path_, "Also write the timings as a log, for `tune report`").shown_as("FILE");
    declare_filter(flags, filter_);
    device_.declare(flags);
  }

  int run() override {
    const std::vector<tune::Walk> walks = tune::cliff_walks(filter_);
    const OpenedDevice device = device_.open();
    std::optional<LogFile> log;
    if (!path_.empty()) log.emplace(path_, stamp_of(device.backend->device(), device_.options));
    Timer timer(*device.backend, *device.selector);
    size_t cliffs = 0;
    size_t sizes = 0;
    for (const tune::Walk& walk : walks) {
      log_info("{} of {}: {}, by {}", &walk - walks.data() + 1, walks.size(), walk.title, walk.axis);
      const tune::Profile profile = tune::profile_of(timer, walk);
      for (const tune::Cliff& cliff : profile.cliffs) write_output(profile.describe(cliff) + '\n');
      cliffs += profile.cliffs.size();
      sizes += profile.sizes.size();
      if (log && !profile.sizes.empty()) log->append(tune::to_line(profile));
    }
    require(sizes > 0, "this device could run none of the problems");
    write_output(fmt::format("{} {} in {} problems\n", cliffs, cliffs == 1 ? "cliff" : "cliffs", sizes));
    require(cliffs == 0, "a smaller problem is over {} times slower than a larger one", tune::kCliffRatio);
    return 0;
  }

 private:
  std::string path_;
  CaseFilter filter_;
  DeviceFlags device_;
};

const CommandRegistration<SweepCommand> kSweep("tune sweep", "Time every kernel configuration, for a grid or a model");
const CommandRegistration<CliffsCommand> kCliffs("tune cliffs", "Find problems that are slower than larger ones");

}  // namespace
}  // namespace temper
