#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/adapter_scales.h"
#include "engine/page_allocator.h"
#include "engine/recurrent_state.h"
#include "text/tokenizer.h"

namespace temper {

int64_t pages_for(int64_t tokens);

// The tokens whose keys and values are in the cache, and the pages that hold them. Only full pages are ever shared,
// so a shared page is never written. In a recurrent model it also has a state, which can go back only a little way.
class Sequence {
 public:
  explicit Sequence(PageAllocator& allocator, AdapterScales adapters = {})
      : allocator_(&allocator), adapters_(std::move(adapters)) {}
  Sequence(Sequence&&) noexcept = default;
  Sequence& operator=(Sequence&&) = delete;
  ~Sequence();

  int64_t length() const { return std::ssize(tokens_); }
  std::span<const Token> tokens() const { return tokens_; }
  std::span<const int32_t> pages() const { return pages_; }
  const AdapterScales& adapters() const { return adapters_; }

  // Other scales would have given other keys and values, so any change empties the sequence.
  void set_adapters(const AdapterScales& adapters);

  int64_t pages_to_append(int64_t count) const { return pages_for(length() + count) - std::ssize(pages_); }
  // Enough pages must be free, and a state if it is empty. Engine::step calls this, and fills them.
  void append(std::span<const Token> tokens);
  const RecurrentState& state() const { return state_; }
  // Brings a recurrent state over `rows` of the appended tokens: see StepEntry::tentative. Engine::step calls this.
  StateSpan advance_state(int64_t rows, RowKind kind, bool tentative = false) {
    return state_.advance(*allocator_, rows, kind, tentative);
  }

  // Keeps at most `count` tokens: fewer, if that would end inside a shared page. A recurrent sequence can drop only
  // the decode rows of its last step, and must keep one if it has just been forked. Further back, it keeps nothing.
  void truncate(int64_t count);
  // A sequence with the same adapters that shares the full pages within this one's first `count` tokens. For a
  // recurrent one a state must be free, and the result is empty unless truncate() could reach the end of those pages.
  Sequence fork(int64_t count) const;

 private:
  PageAllocator* allocator_;
  AdapterScales adapters_;
  std::vector<Token> tokens_;
  std::vector<int32_t> pages_;
  RecurrentState state_;
};

}  // namespace temper
