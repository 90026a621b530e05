#include <sys/resource.h>

#include <algorithm>

#include "cli/bench_drafts.h"
#include "cli/command.h"
#include "core/log.h"
#include "engine/benchmark.h"

namespace temper {
namespace {

constexpr KvTypes kNoKvTypes{DType::I32, DType::I32};  // Until -ctk or -ctv is given.

constexpr std::string_view kTableHead =
    "| prompt | generated |  depth | sequences |   -ub |                tokens/s | of the limit |\n"
    "|-------:|----------:|-------:|----------:|------:|------------------------:|-------------:|\n";

struct Row {
  BenchTask task;
  EngineOptions options;
  Speed speed;
  double limit_share = 0;

  int64_t tokens(RowKind kind) const { return task.kind == kind ? task.tokens : 0; }

  std::string markdown() const {
    return fmt::format("| {:>6} | {:>9} | {:>6} | {:>9} | {:>5} | {:>11.2f} ± {:>9.2f} | {:>11.1f}% |\n",
                       tokens(RowKind::Prompt), tokens(RowKind::Decode), task.depth, task.sequences, options.chunk_rows,
                       speed.mean, speed.deviation, 100 * limit_share);
  }

  std::string json() const {
    return fmt::format(R"({{"n_prompt": {}, "n_gen": {}, "n_depth": {}, "n_parallel": {}, "n_ubatch": {}, )"
                       R"("avg_ts": {:.6g}, "stddev_ts": {:.6g}, "limit_share": {:.4g}}})",
                       tokens(RowKind::Prompt), tokens(RowKind::Decode), task.depth, task.sequences, options.chunk_rows,
                       speed.mean, speed.deviation, limit_share);
  }
};

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

class BenchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    constexpr double kMostTokens = 1 << 24;
    flags_.options.kv_types = kNoKvTypes;
    drafting_.declare(flags);
    flags.add("-p,--n-prompt", prompts_, "Prompt lengths; 0 for no such row").range(0, kMostTokens);
    flags.add("-n,--n-gen", generations_, "Numbers of tokens to generate; 0 for no such row").range(0, kMostTokens);
    flags.add("-d,--n-depth", depths_, "Tokens already in each sequence's cache (default: 0)").range(0, kMostTokens);
    flags.add("-npl,--n-parallel", parallels_, "Numbers of sequences that run together").range(1, 4096);
    flags.add("-ub,--ubatch-size", chunks_, "Prompt tokens in one run; 0 is 4096 on a GPU and 512 on the CPU")
        .range(0, kMaxChunkRows);
    flags.add("-b,--batch-size", flags_.options.max_chunk_rows, "An upper bound on -ub").at_least(1);
    flags.add("-r,--repetitions", repetitions_, "Timed repetitions of each row").range(1, 100000);
    flags.add("--no-warmup", skip_warm_up_, "Leave out the untimed repetition");
    flags.add("-o,--output", format_, "The format").one_of({"md", "json"});
    flags.add("-f,--file", draft_bench_.prompt_path, "With a drafter: the text that is continued").shown_as("FILE");
    flags.add("--temp,--temperature", draft_bench_.temperature, "With a drafter: the temperature");
  }

  int run() override {
    const bool kv_types_given = settle_kv_types();
    if (drafting_.speculation() != Speculation::None) return measure_drafts(kv_types_given);
    if (draft_bench_.prompt_path) throw UsageError("-f is for measuring a drafter: give -md or --spec-type");
    if (depths_.empty()) depths_ = {0};
    std::vector<Row> rows = plan_rows();
    for (const Row& row : rows) flags_.options.context = std::max(flags_.options.context, row.options.context);
    flags_.options.states = std::ranges::max(parallels_);
    flags_.options.chunk_rows = std::ranges::max(chunks_);
    const LoadedModel loaded = flags_.load(WithTokenizer::No);
    Backend& backend = *loaded.device.backend;
    for (Row& row : rows) row.options = loaded.fit(row.options);  // One that is too large is refused before any runs.
    const Limits limits = backend.measure_limits();
    log_info("{} ({}): reads {:.0f} GB/s, multiplies at {:.3g} TFLOP/s", backend.device().id,
             backend.device().description, limits.read_bytes_per_second / 1e9, limits.flops_per_second / 1e12);

    const int64_t free_before = backend.free_memory_bytes();
    int64_t least_free = free_before;
    for (Row& row : rows) {
      Engine engine = loaded.start(row.options);  // The back end keeps the packed weights from one to the next.
      row.speed = measure_speed(engine, row.task, repetitions_, !skip_warm_up_);
      row.limit_share = row.speed.mean / speed_limit(engine, row.task, limits);
      least_free = std::min(least_free, backend.free_memory_bytes());
      if (format_ == "md") write_output(std::string(&row == rows.data() ? kTableHead : "") + row.markdown());
    }
    if (format_ == "json") {
      std::string text;
      for (const Row& row : rows) text += (text.empty() ? "[\n  " : ",\n  ") + row.json();
      write_output(text + "\n]\n");
    }
    report_memory(loaded, rows, free_before, least_free);
    return 0;
  }

 private:
  // Gives the default to those that were left out, and returns whether any was given.
  bool settle_kv_types() {
    auto& [keys, values] = flags_.options.kv_types;
    const bool given = keys != kNoKvTypes.keys || values != kNoKvTypes.values;
    if (keys == kNoKvTypes.keys) keys = KvTypes{}.keys;
    if (values == kNoKvTypes.values) values = KvTypes{}.values;
    return given;
  }

  int measure_drafts(bool kv_types_given) {
    DraftBench bench = draft_bench_;
    bench.kv_types = {flags_.options.kv_types};
    if (!kv_types_given) bench.kv_types.push_back({DType::Q4_0, DType::Q4_0});
    for (const int depth : depths_.empty() ? std::vector{2048, 4096, 16384, 32768} : depths_) {
      for (const int sequences : parallels_) {
        for (const int tokens : generations_) {
          if (tokens > 0) bench.tasks.push_back({RowKind::Decode, tokens, depth, sequences});
        }
      }
    }
    if (bench.tasks.empty()) throw UsageError("there is nothing to draft: -n is 0");
    bench.repetitions = repetitions_;
    bench.warm_up = !skip_warm_up_;
    bench.json = format_ == "json";
    flags_.options.chunk_rows = chunks_.back();
    run_draft_bench(drafting_, std::move(bench));
    return 0;
  }

  std::vector<Row> plan_rows() const {
    std::vector<Row> rows;
    const auto add = [&](const BenchTask& task, int chunk_rows) {
      if (task.tokens == 0) return;
      EngineOptions options = flags_.options;
      options.context = task.context();
      options.chunk_rows = chunk_rows;
      options.states = task.sequences;
      rows.push_back({task, options});
    };
    for (const int depth : depths_) {
      for (const int sequences : parallels_) {
        for (const int tokens : prompts_) {
          for (const int chunk_rows : chunks_) add({RowKind::Prompt, tokens, depth, sequences}, chunk_rows);
        }
        for (const int tokens : generations_) add({RowKind::Decode, tokens, depth, sequences}, chunks_.back());
      }
    }
    if (rows.empty()) throw UsageError("there is nothing to measure: -p and -n are both 0");
    return rows;
  }

  void report_memory(const LoadedModel& loaded, const std::vector<Row>& rows, int64_t free_before,
                     int64_t least_free) const {
    int64_t pages = 0;
    for (const Row& row : rows) pages = std::max(pages, pages_for(row.options.context));
    log_info("weights {}, largest KV cache {}, peak resident size {}", format_bytes(loaded.model.weight_bytes),
             format_bytes(pages * kv_page_bytes(loaded.model, flags_.options.kv_types)),
             format_bytes(peak_resident_bytes()));
    const DeviceInfo& device = loaded.device.backend->device();
    if (device.id == "cpu") return;
    log_info("peak memory on {}: {}, of which {} was in use before the model was loaded", device.id,
             format_bytes(device.memory_bytes - least_free), format_bytes(device.memory_bytes - free_before));
  }

  GeneratorFlags drafting_;
  EngineFlags& flags_ = drafting_.engine;
  DraftBench draft_bench_;
  std::vector<int> prompts_{512};
  std::vector<int> generations_{128};
  std::vector<int> depths_;
  std::vector<int> parallels_{1};
  std::vector<int> chunks_{0};
  int repetitions_ = 5;
  bool skip_warm_up_ = false;
  std::string format_ = "md";
};

const CommandRegistration<BenchCommand> kBench("bench", "Measure a model's speed, and its share of the device's limit");

}  // namespace
}  // namespace temper
