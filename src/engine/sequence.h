#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/adapter_scales.h"
#include "engine/page_allocator.h"
#include "text/tokenizer.h"

namespace temper {

int64_t pages_for(int64_t tokens);

// The tokens whose keys and values are in the cache, and the pages that hold them. Only full pages are ever shared,
// so a shared page is never written.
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
  // Enough pages must be free. Engine::step calls this, and fills them.
  void append(std::span<const Token> tokens);
  // Keeps at most `count` tokens: fewer, if that would end inside a shared page.
  void truncate(int64_t count);
  // A sequence with the same adapters that shares the full pages within this one's first `count` tokens.
  Sequence fork(int64_t count) const;

 private:
  PageAllocator* allocator_;
  AdapterScales adapters_;
  std::vector<Token> tokens_;
  std::vector<int32_t> pages_;
};

}  // namespace temper
