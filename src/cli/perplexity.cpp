#include "engine/perplexity.h"

#include <algorithm>
#include <cmath>

#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/prompt_file.h"
#include "core/log.h"
#include "engine/saved_logits.h"

namespace temper {
namespace {

constexpr int64_t kDefaultChunkLength = 512;

// From the negative log probabilities.
std::string perplexity_of(const Statistic& loss) {
  const double perplexity = std::exp(loss.mean());
  return fmt::format("{:.4f} +/- {:.5f}", perplexity, perplexity * loss.standard_error());
}

class Comparison {
 public:
  explicit Comparison(const std::string& path) : base_(path), base_row_(base_.vocabulary()) {}

  const SavedLogitsReader& base() const { return base_; }

  void add(const ScoredToken& scored, std::span<const float> log_probabilities) {
    const ScoredToken base = base_.next(base_row_);
    base_loss_.add(-base.log_probability);
    divergence_.add(kl_divergence(base_row_, log_probabilities));
    same_top_.add(scored.likeliest == base.likeliest ? 100 : 0);
  }

  std::string report() const {
    return fmt::format(
        "Base PPL = {}\nMean KLD = {:.8f} +/- {:.8f}\nMedian KLD = {:.8f}\n99% KLD = {:.8f}\nMaximum KLD = {:.8f}\n"
        "Same top token = {:.2f}%\n",
        perplexity_of(base_loss_), divergence_.mean(), divergence_.standard_error(), divergence_.quantile(0.5),
        divergence_.quantile(0.99), divergence_.quantile(1), same_top_.mean());
  }

 private:
  SavedLogitsReader base_;
  std::vector<float> base_row_;
  Statistic base_loss_;
  Statistic divergence_;
  Statistic same_top_;
};

class PerplexityCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_.declare(flags);
    flags_.declare_runs(flags);
    flags.add("-f,--file", text_path_, "The text").shown_as("FILE");
    flags.add("-c,--ctx-size", chunk_length_, "Tokens a chunk; 0 is 512, or the saved run's").range(0, kMaxContext);
    flags.add("--chunks", max_chunks_, "The most chunks to score; -1 for all").at_least(-1);
    flags.add("--kl-divergence-base,--save-all-logits", base_path_, "Where to save the logits, or to read them from")
        .shown_as("FILE");
    flags.add("--kl-divergence", compare_, "Compare with the saved logits instead of saving");
  }

  int run() override {
    if (compare_ && base_path_.empty()) throw UsageError("--kl-divergence needs --kl-divergence-base");
    if (!compare_ && text_path_.empty()) throw UsageError("name a text with -f");
    if (chunk_length_ > 0 && chunk_length_ < 4) throw UsageError("-c: a chunk has at least 4 tokens");

    std::optional<Comparison> comparison;
    if (compare_) comparison.emplace(base_path_);
    flags_.options.context = comparison          ? comparison->base().text().chunk_length
                             : chunk_length_ > 0 ? chunk_length_
                                                 : kDefaultChunkLength;
    const LoadedModel loaded = flags_.load(text_path_.empty() ? WithTokenizer::No : WithTokenizer::Yes);
    loaded.checkpoint.require_not_at(base_path_);
    const ChunkedText text =
        comparison ? saved_text(loaded, comparison->base()) : read_text(loaded, flags_.options.context);
    std::optional<SavedLogitsWriter> writer;
    if (!compare_ && !base_path_.empty()) writer.emplace(base_path_, text, loaded.model.vocabulary());

    Engine engine = loaded.start(loaded.fit(flags_.options));
    Statistic loss;
    for (int64_t chunk = 0; chunk < text.chunks(); ++chunk) {
      score_chunk(engine, text, chunk, [&](Token actual, std::span<const float> log_probabilities) {
        const ScoredToken scored = score_of(actual, log_probabilities);
        loss.add(-scored.log_probability);
        if (writer) writer->add(scored, log_probabilities);
        if (comparison) comparison->add(scored, log_probabilities);
      });
      log_info("chunk {} of {}: {:.4f} so far", chunk + 1, text.chunks(), std::exp(loss.mean()));
    }
    if (writer) writer->commit();
    write_output(
        fmt::format("Final estimate: PPL = {}\n{}", perplexity_of(loss), comparison ? comparison->report() : ""));
    return 0;
  }

 private:
  ChunkedText read_text(const LoadedModel& loaded, int64_t chunk_length) const {
    const Tokenizer tokenizer(loaded.checkpoint.metadata);
    return cut_into_chunks(tokenizer.encode(read_prompt_file(text_path_), {.parse_special = false}), chunk_length,
                           max_chunks_, tokenizer.adds_bos() ? tokenizer.bos() : std::nullopt);
  }

  // The saved run fixes the tokens. Flags that say otherwise are refused rather than ignored.
  ChunkedText saved_text(const LoadedModel& loaded, const SavedLogitsReader& base) const {
    const int64_t length = base.text().chunk_length;
    require(base.vocabulary() == loaded.model.vocabulary(), "{} was saved with a vocabulary of {}; this model's is {}",
            base_path_, base.vocabulary(), loaded.model.vocabulary());
    require(chunk_length_ == 0 || chunk_length_ == length, "{} was saved with -c {}", base_path_, length);
    ChunkedText text = cut_into_chunks(base.text().tokens, length, max_chunks_, std::nullopt);
    if (text_path_.empty()) return text;
    const ChunkedText given = read_text(loaded, length);
    require(std::ranges::mismatch(text.tokens, given.tokens).in1 == text.tokens.end(),
            "{} was saved from other tokens than those of {}", base_path_, text_path_);
    return text;
  }

  EngineFlags flags_;
  std::string text_path_;
  int64_t chunk_length_ = 0;
  int64_t max_chunks_ = -1;
  std::string base_path_;
  bool compare_ = false;
};

const CommandRegistration<PerplexityCommand> kPerplexity("perplexity",
                                                         "Measure perplexity, and KL divergence from a saved run");

}  // namespace
}  // namespace temper
