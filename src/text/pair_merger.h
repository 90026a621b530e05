#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "text/tokenizer.h"

namespace temper {

// The loop that BPE and SentencePiece share: join the neighbours of lowest cost, leftmost first, until none can be
// joined. A linked list and a heap make it O(n log n). Its buffers are reused from word to word.
class PairMerger {
 public:
  struct Symbol {
    Token token;
    int32_t begin;  // Byte offsets into the word. A symbol that was merged away is empty.
    int32_t end;
    int32_t previous;
    int32_t next;
  };

  struct Merge {
    float cost;
    Token token;
  };

  void add(Token token, int32_t begin, int32_t end) {
    const auto place = static_cast<int32_t>(symbols_.size());
    symbols_.push_back({token, begin, end, place - 1, place + 1});
  }

  // `rule(left, right)` gives the optional Merge of two symbols. Calls `emit` on each that remains, and forgets them.
  template <class Rule, class Emit>
  void run(Rule rule, Emit emit) {
    const auto count = static_cast<int32_t>(symbols_.size());
    const auto consider = [&](int32_t left) {
      if (left < 0 || symbols_[left].next == count) return;
      const Symbol& right = symbols_[symbols_[left].next];
      if (const std::optional<Merge> merge = rule(symbols_[left], right)) {
        heap_.push_back({*merge, left, right.end});
        std::ranges::push_heap(heap_, later);
      }
    };
    for (int32_t left = 0; left < count; ++left) consider(left);

    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, later);
      const Candidate best = heap_.back();
      heap_.pop_back();
      Symbol& left = symbols_[best.left];
      const bool stale = left.begin == left.end || left.next == count || symbols_[left.next].end != best.end;
      if (stale) continue;

      Symbol& right = symbols_[left.next];
      left = {best.merge.token, left.begin, right.end, left.previous, right.next};
      right.end = right.begin;
      if (left.next != count) symbols_[left.next].previous = best.left;
      consider(left.previous);
      consider(best.left);
    }
    for (int32_t place = 0; place != count; place = symbols_[place].next) emit(symbols_[place]);
    symbols_.clear();
  }

 private:
  struct Candidate {
    Merge merge;
    int32_t left;
    int32_t end;  // Where the pair ended when it was queued.
  };

  static constexpr auto later = [](const Candidate& a, const Candidate& b) {
    return a.merge.cost != b.merge.cost ? a.merge.cost > b.merge.cost : a.left > b.left;
  };

  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
};

}  // namespace temper
