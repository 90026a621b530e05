#include "text/detokenizer.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"

namespace temper {

Detokenizer::StopMatcher::StopMatcher(std::string stop) : text(std::move(stop)), fallback(text.size() + 1) {
  for (size_t length = 2; length <= text.size(); ++length) {
    advance(text[length - 1]);
    fallback[length] = matched;
  }
  matched = 0;
}

void Detokenizer::StopMatcher::advance(char byte) {
  while (matched > 0 && text[matched] != byte) matched = fallback[matched];
  if (text[matched] == byte) ++matched;
}

Detokenizer::Detokenizer(const Tokenizer& tokenizer, Options options)
    : tokenizer_(&tokenizer), shown_(std::move(options.shown)) {
  for (std::string& stop : options.stop) {
    // Made valid, a stop string can match only whole characters.
    if (!stop.empty()) stops_.emplace_back(take_characters(stop, true));
  }
}

std::string Detokenizer::push(Token token) {
  const bool hidden = tokenizer_->is_control(token) && std::ranges::count(shown_, token) == 0;
  if (stopped() || hidden) return {};
  partial_character_ += tokenizer_->piece(token);
  return release(take_characters(partial_character_, false));
}

std::string Detokenizer::finish() {
  if (stopped()) return {};
  const std::string text = release(take_characters(partial_character_, true));
  return text + std::exchange(held_, {});
}

std::string Detokenizer::release(std::string_view characters) {
  for (const char byte : characters) {
    held_ += byte;
    for (StopMatcher& stop : stops_) {
      stop.advance(byte);
      if (stop.matched == stop.text.size() && (!stopped() || stop.matched > stopped_at_->size()))
        stopped_at_ = stop.text;
    }
    if (stopped()) {
      held_.resize(held_.size() - stopped_at_->size());
      return std::exchange(held_, {});
    }
  }
  size_t undecided = 0;
  for (const StopMatcher& stop : stops_) undecided = std::max(undecided, stop.matched);
  std::string text = held_.substr(0, held_.size() - undecided);
  held_.erase(0, text.size());
  return text;
}

}  // namespace temper
