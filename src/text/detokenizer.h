#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace temper {

// Turns generated tokens into text as they come. What it returns is valid UTF-8 and is never taken back: the start of
// a character or of a stop string is held until the next tokens decide it.
class Detokenizer {
 public:
  struct Options {
    std::vector<std::string> stop;  // The text ends before the first of these to be completed.
    std::vector<Token> shown;       // Control tokens that are spelled out. No others can complete a stop string.
  };

  Detokenizer(const Tokenizer& tokenizer, Options options);

  // The text that `token` makes final. Empty once stopped.
  std::string push(Token token);
  // What is still held, when generation ends.
  std::string finish();

  bool stopped() const { return stopped_at_.has_value(); }
  const std::optional<std::string>& stopped_at() const { return stopped_at_; }

 private:
  // A Knuth-Morris-Pratt automaton, so that a byte costs the same however long the stop string is.
  struct StopMatcher {
    explicit StopMatcher(std::string stop);
    void advance(char byte);

    std::string text;
    std::vector<size_t> fallback;  // [n]: the longest proper suffix of the first n bytes that is also a prefix.
    size_t matched = 0;
  };

  std::string release(std::string_view characters);

  const Tokenizer* tokenizer_;
  std::vector<Token> shown_;
  std::vector<StopMatcher> stops_;
  std::string partial_character_;
  std::string held_;
  std::optional<std::string> stopped_at_;
};

}  // namespace temper
