#include "engine/sequence.h"

#include <algorithm>

#include "core/math.h"
#include "ops/kv_cache.h"

namespace temper {

int64_t pages_for(int64_t tokens) { return ceil_div(tokens, kPageTokens); }

Sequence::~Sequence() {
  for (const int32_t page : pages_) allocator_->release(page);
}

void Sequence::set_adapters(const AdapterScales& adapters) {
  if (adapters == adapters_) return;
  truncate(0);
  adapters_ = adapters;
}

void Sequence::append(std::span<const Token> tokens) {
  if (allocator_->recurrent() && tokens_.empty() && !tokens.empty()) state_ = RecurrentState(*allocator_);
  for (int64_t count = pages_to_append(std::ssize(tokens)); count > 0; --count)
    pages_.push_back(allocator_->allocate());
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Sequence::truncate(int64_t count) {
  if (count >= length()) return;
  if (allocator_->is_shared(pages_[count / kPageTokens])) count -= count % kPageTokens;
  if (allocator_->recurrent() && !state_.reaches(count)) count = 0;
  if (count == 0) state_ = {};
  state_.truncate(std::min(count, state_.length()));
  tokens_.resize(count);
  for (; std::ssize(pages_) > pages_for(count); pages_.pop_back()) allocator_->release(pages_.back());
}

Sequence Sequence::fork(int64_t count) const {
  const int64_t full_pages = std::min(count, length()) / kPageTokens;
  Sequence copy(*allocator_, adapters_);
  if (allocator_->recurrent()) {
    if (full_pages == 0 || !state_.reaches(full_pages * kPageTokens)) return copy;
    copy.state_ = state_.fork(*allocator_, full_pages * kPageTokens);
  }
  copy.tokens_.assign(tokens_.begin(), tokens_.begin() + full_pages * kPageTokens);
  copy.pages_.assign(pages_.begin(), pages_.begin() + full_pages);
  for (const int32_t page : copy.pages_) allocator_->retain(page);
  return copy;
}

}  // namespace temper
