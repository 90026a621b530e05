#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace temper {

// How a family of models cuts text into the words that BPE works on.
struct SplitRule {
  std::vector<std::string_view> names;  // The values of tokenizer.ggml.pre; we write the first.
  // Each pattern cuts every part that those before it left, into its matches and the gaps between them. They are
  // written as in the models' tokenizer.json, with \x{...} for characters outside ASCII.
  std::vector<std::string_view> patterns;
  bool whole_words = false;  // A word that is a token is taken as it is, whatever the merges would make of it.
  bool usually_adds_bos = false;
};

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::span<const SplitRule> split_rules();
// Throws for an unknown name, listing the known ones.
const SplitRule& split_rule(std::string_view name);

// A compiled SplitRule. Safe to share between threads.
class Pretokenizer {
 public:
  using Sink = std::function<void(std::string_view word)>;

  explicit Pretokenizer(const SplitRule& rule);
  ~Pretokenizer();

  // `text` must be valid UTF-8. The words are in order, and cover it.
  void split(std::string_view text, const Sink& sink) const;

 private:
  struct Patterns;
  std::unique_ptr<const Patterns> patterns_;
};

}  // namespace temper
