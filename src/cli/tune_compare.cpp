// `temper tune compare`: what the tables do for a whole model's decode steps.

#include <algorithm>
#include <chrono>
#include <cstring>

#include "cli/command.h"
#include "cli/engine_flags.h"
#include "core/median.h"
#include "engine/benchmark.h"

namespace temper {
namespace {

constexpr int kComparedSteps = 4;
constexpr int kTurns = 8;
constexpr int kTurnSteps = 8;
constexpr int64_t kSteps = kComparedSteps + kTurns * kTurnSteps;

// Prompt rows keep the tables' choices, so that both engines fill their caches with the same bits.
class UntunedDecode final : public Selector {
 public:
  explicit UntunedDecode(Selector& tuned) : tuned_(tuned) {}
  std::optional<Selection> select(const Op& op, Families families) override {
    return op.is_decode() ? CostModelSelector().select(op, families) : tuned_.select(op, families);
  }

 private:
  Selector& tuned_;
};

// One engine's way through a text.
class Reader {
 public:
  Reader(const LoadedModel& loaded, Selector& selector, const EngineOptions& options, std::span<const Token> text)
      : engine_(loaded.model, *loaded.device.backend, selector, options),
        sequence_(engine_.new_sequence()),
        text_(text) {}

  void prefill_to(int64_t depth) {
    if (depth > sequence_.length()) engine_.step({&sequence_, next(depth - sequence_.length()), RowKind::Prompt, 0});
  }

  std::vector<float> logits() {
    std::vector<float> all;
    const auto keep = [&](int64_t, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
    for (int step = 0; step < kComparedSteps; ++step) engine_.step({&sequence_, next(1)}, keep);
    return all;
  }

  double tokens_per_second() {
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kTurnSteps; ++step) engine_.step({&sequence_, next(1)});
    return kTurnSteps / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  std::span<const Token> next(int64_t count) const { return text_.subspan(sequence_.length(), count); }

  Engine engine_;
  Sequence sequence_;
  std::span<const Token> text_;
};

class CompareCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("-d,--n-depth", depths_, "Tokens in the cache before the steps").range(0, 1 << 24);
    engine_.declare(flags);
  }

  int run() override {
    std::ranges::sort(depths_);
    for (size_t i = 1; i < depths_.size(); ++i) {
      require(depths_[i] - depths_[i - 1] >= kSteps, "depths must be at least {} apart", kSteps);
    }
    engine_.options.context = pages_for(depths_.back() + kSteps) * kPageTokens;
    const LoadedModel loaded = engine_.load(WithTokenizer::No);
    const EngineOptions options = loaded.fit(engine_.options);
    const std::vector<Token> text = random_tokens(depths_.back() + kSteps, loaded.model.vocabulary(), 0);
    UntunedDecode cost_model(*loaded.device.selector);
    Reader untuned(loaded, cost_model, options, text);
    Reader tuned(loaded, *loaded.device.selector, options, text);

    write_output("| Depth | Untuned, tokens/s | Tuned | Gain | Logits |\n|--:|--:|--:|--:|---|\n");
    bool all_same = true;
    for (const int64_t depth : depths_) {
      untuned.prefill_to(depth);
      tuned.prefill_to(depth);
      const std::vector<float> expected = untuned.logits();
      const bool same = std::memcmp(tuned.logits().data(), expected.data(), expected.size() * sizeof(float)) == 0;
      std::vector<double> before;
      std::vector<double> after;
      for (int turn = 0; turn < kTurns; ++turn) {
        before.push_back(untuned.tokens_per_second());
        after.push_back(tuned.tokens_per_second());
      }
      write_output(fmt::format("| {} | {:.1f} | {:.1f} | {:.3f} | {} |\n", depth, median(before), median(after),
                               median(after) / median(before), same ? "same bits" : "DIFFER"));
      all_same &= same;
    }
    require(all_same, "the tables changed a decode row's logits; please report it");
    return 0;
  }

 private:
  std::vector<int> depths_ = {2048, 4096, 16384, 32768};
  EngineFlags engine_;
};

const CommandRegistration<CompareCommand> kCompare("tune compare", "Decode a model with and without the tuned tables");

}  // namespace
}  // namespace temper
