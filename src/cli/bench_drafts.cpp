#include "cli/bench_drafts.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/prompt_file.h"
#include "core/ascii.h"
#include "core/log.h"
#include "engine/speculation/draft_benchmark.h"

namespace temper {
namespace {

constexpr std::string_view kTableHead =
    "| target | draft | KV | context | sequences | plain tokens/s | drafted tokens/s | gain | kept | step, ms | "
    "4 rows, ms | a draft, ms |\n"
    "|---|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n";

struct Row {
  std::string target;
  std::string draft;
  BenchTask task;
  EngineOptions options;
  DraftingSpeed speed;
  double limit = 0;  // Of plain decoding.

  std::string kv_name() const {
    const auto [keys, values] = options.kv_types;
    const std::string name =
        keys == values ? std::string(name_of(keys)) : fmt::format("{}/{}", name_of(keys), name_of(values));
    return ascii_lower(name);  // As the flags spell it.
  }

  std::string markdown() const {
    return fmt::format("| {} | {} | {} | {} | {} | {:.1f} | {:.1f} | {:.2f} | {} of {} | {:.3f} | {:.3f} | {:.3f} |\n",
                       target, draft, kv_name(), task.depth, task.sequences, speed.plain.mean, speed.drafted.mean,
                       speed.drafted.mean / speed.plain.mean, speed.accepted_tokens, speed.drafted_tokens,
                       1e3 * speed.step_seconds, 1e3 * speed.verify_seconds, 1e3 * speed.draft_seconds);
  }

  nlohmann::ordered_json json() const {
    return {{"target", target},
            {"draft", draft},
            {"kv_type", kv_name()},
            {"n_prompt", 0},
            {"n_gen", task.tokens},
            {"n_depth", task.depth},
            {"n_parallel", task.sequences},
            {"avg_ts", speed.drafted.mean},
            {"stddev_ts", speed.drafted.deviation},
            {"limit_share", speed.drafted.mean / limit},
            {"plain_ts", speed.plain.mean},
            {"draft_n", speed.drafted_tokens},
            {"draft_n_accepted", speed.accepted_tokens},
            {"step_ms", 1e3 * speed.step_seconds},
            {"verify_ms", 1e3 * speed.verify_seconds},
            {"draft_ms", 1e3 * speed.draft_seconds}};
  }
};

std::string short_name(const ModelFlags& model) {
  const std::filesystem::path path = model.file.empty() ? model.repository : model.file;
  return (path.has_filename() ? path : path.parent_path()).filename();
}

std::vector<Token> read_text(const DraftBench& bench, const Checkpoint& checkpoint) {
  if (!bench.prompt_path) return {};
  std::vector<Token> text = Tokenizer(checkpoint.metadata).encode(read_prompt_file(*bench.prompt_path));
  require(!text.empty(), "{} has no text", *bench.prompt_path);
  return text;
}

}  // namespace

void run_draft_bench(GeneratorFlags flags, DraftBench bench) {
  if (!bench.prompt_path && std::ranges::count(bench.tasks, 0, &BenchTask::depth) > 0) {
    throw UsageError("-d 0 is the length of the prompt: give -f");
  }
  flags.options.sequences = std::ranges::max(bench.tasks, {}, &BenchTask::sequences).sequences;
  flags.options.cached_sequences = 8 * flags.options.sequences;
  for (const BenchTask& task : bench.tasks) {
    flags.engine.options.context = std::max(flags.engine.options.context, drafting_context(task));
  }
  const bool needs_tokens = bench.prompt_path || flags.draft_model.given();
  const LoadedModels loaded = flags.load(needs_tokens ? WithTokenizer::Yes : WithTokenizer::No);
  const std::vector<Token> text = read_text(bench, loaded.target.checkpoint);
  if (text.empty()) {
    log_info("with no -f the prompts are random tokens, so how many drafts are kept means little");
  } else if (std::ranges::max(bench.tasks, {}, &BenchTask::depth).depth > std::ssize(text)) {
    log_info("the prompt has {} tokens of text; random ones fill the rest of each context", text.size());
  }

  std::vector<Row> rows;
  const std::string draft = loaded.draft ? short_name(flags.draft_model) : *flags.spec_type;
  for (const KvTypes kv_types : bench.kv_types) {
    for (BenchTask task : bench.tasks) {
      if (task.depth == 0) task.depth = std::ssize(text);
      EngineOptions options = flags.engine.options;
      options.kv_types = kv_types;
      options.context = drafting_context(task);
      rows.push_back({short_name(flags.engine.model), draft, task, loaded.fit(options)});
    }
  }

  const Limits limits = bench.json ? loaded.target.device.backend->measure_limits() : Limits{};
  nlohmann::ordered_json list;
  if (!bench.json) write_output(kTableHead);
  for (Row& row : rows) {
    Runner runner(loaded, row.options, nullptr);
    row.speed = measure_drafting(runner.engine(), runner.generator(), row.task, text,
                                 {.temperature = bench.temperature}, bench.repetitions, bench.warm_up);
    row.limit = speed_limit(runner.engine(), row.task, limits);
    list.push_back(row.json());
    if (!bench.json) write_output(row.markdown());
  }
  if (bench.json) write_output(list.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
}

}  // namespace temper
