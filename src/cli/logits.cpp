#include <algorithm>
#include <array>

#include "cli/command.h"
#include "cli/engine_flags.h"
#include "core/math.h"
#include "files/file_io.h"

namespace temper {
namespace {

// Version 1.0 of NumPy's format, for a matrix of f32.
std::string npy_header(int64_t rows, int64_t columns) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kPrefixBytes = kMagic.size() + 2;
  std::string text = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, columns);
  text.resize(round_up(kPrefixBytes + text.size() + 1, 64) - kPrefixBytes - 1, ' ');
  text += '\n';
  return std::string(kMagic) + static_cast<char>(text.size() % 256) + static_cast<char>(text.size() / 256) + text;
}

class LogitsCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_.declare(flags);
    flags_.declare_runs(flags);
    flags.add("-c,--ctx-size", flags_.options.context, "Tokens in the KV cache; 0 is as many as given").at_least(0);
    flags.add("--tokens", tokens_, "The token ids").required();
    flags.add("-o,--output", output_, "The NumPy file to write: f32, [tokens, vocabulary]").shown_as("FILE").required();
    flags.add("--decode", decode_, "Feed the tokens one at a time, as decode rows");
    flags
        .add("--mtp", drafts_, "Write the logits of the MTP head instead, for this many greedy drafts after the tokens")
        .range(0, kMaxChunkRows);
  }

  int run() override {
    require(drafts_ == 0 || tokens_.size() > 1, "--mtp needs at least two tokens");
    flags_.mtp = drafts_ > 0 ? WithMtp::Yes : WithMtp::No;
    if (flags_.options.context == 0) flags_.options.context = std::ssize(tokens_) + drafts_;
    const LoadedModel loaded = flags_.load(WithTokenizer::No);
    require_prompt_fits(std::ssize(tokens_), flags_.options.context);
    loaded.checkpoint.require_not_at(output_);
    OutputFile file(output_);
    file.write(npy_header(drafts_ > 0 ? drafts_ : std::ssize(tokens_), loaded.model.vocabulary()));

    Engine engine = loaded.start(loaded.fit(flags_.options));
    Sequence sequence = engine.new_sequence();
    const LogitsReader write = [&](int64_t, std::span<const float> logits) { file.write(std::as_bytes(logits)); };
    const std::span<const Token> fed = std::span(tokens_).first(tokens_.size() - (drafts_ > 0 ? 1 : 0));
    const int64_t rows = decode_ ? 1 : std::ssize(fed);
    for (int64_t first = 0; first < std::ssize(fed); first += rows) {
      engine.step(
          {&sequence, fed.subspan(first, rows), decode_ ? RowKind::Decode : RowKind::Prompt, drafts_ > 0 ? 0 : rows},
          write);
    }
    if (drafts_ > 0) engine.draft(std::array{DraftEntry{&sequence, tokens_.back(), drafts_}}, write);
    file.commit();
    return 0;
  }

 private:
  EngineFlags flags_;
  std::vector<Token> tokens_;
  std::string output_;
  bool decode_ = false;
  int64_t drafts_ = 0;
};

const CommandRegistration<LogitsCommand> kLogits("logits", "Write a model's logits for some tokens");

}  // namespace
}  // namespace temper
