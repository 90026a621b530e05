#include "api/channel.h"

namespace temper::api {
namespace {

temper_finish code_of(Finish finish) {
  switch (finish) {
    case Finish::EndToken:
      return TEMPER_FINISH_END_TOKEN;
    case Finish::StopString:
      return TEMPER_FINISH_STOP_STRING;
    case Finish::Length:
      return TEMPER_FINISH_MAX_TOKENS;
    case Finish::ContextFull:
      return TEMPER_FINISH_CONTEXT_FULL;
    default:
      return TEMPER_FINISH_CANCELLED;
  }
}

}  // namespace

void Channel::push(Token token, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (ended()) return;
  unread_.emplace_back(token, text);
  changed_.notify_one();
}

void Channel::finish(const Generation& generation) {
  if (generation.finish == Finish::Failed) return fail(std::make_exception_ptr(Error(generation.error)));
  const std::scoped_lock lock(mutex_);
  if (ended()) return;
  end_.finish = code_of(generation.finish);
  end_.reused_tokens = generation.reused_tokens;
  end_.drafted_tokens = generation.drafted_tokens;
  end_.accepted_tokens = generation.accepted_tokens;
  changed_.notify_one();
}

void Channel::fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (ended()) return;
  failure_ = std::move(failure);
  changed_.notify_one();
}

void Channel::cancel() {
  const std::scoped_lock lock(mutex_);
  if (end_was_read_) return;
  unread_.clear();
  failure_ = nullptr;
  end_.finish = TEMPER_FINISH_CANCELLED;
  changed_.notify_one();
}

const temper_piece* Channel::next(int32_t timeout_ms) {
  std::unique_lock lock(mutex_);
  const auto ready = [&] { return !unread_.empty() || ended(); };
  if (timeout_ms < 0) changed_.wait(lock, ready);
  if (!changed_.wait_for(lock, std::chrono::milliseconds(timeout_ms), ready)) return nullptr;
  if (unread_.empty()) {
    end_was_read_ = true;
    if (failure_ != nullptr) std::rethrow_exception(failure_);
    return &end_;
  }
  text_ = std::move(unread_.front().second);
  piece_ = {.token = unread_.front().first, .text = text_.c_str(), .text_size = text_.size()};
  unread_.pop_front();
  return &piece_;
}

}  // namespace temper::api
