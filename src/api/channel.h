#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "engine/generator.h"
#include "temper/model.h"

namespace temper::api {

// Carries one reply from the engine's thread to its reader. Whatever ends it first is how it ends.
class Channel {
 public:
  void push(Token token, std::string_view text);
  void finish(const Generation& generation);
  void fail(std::exception_ptr failure);  // The reader is given it after the tokens before it.
  void cancel();                          // Also overrides an end that the reader has not reached.

  // Null if the time runs out. Valid until the next call.
  const temper_piece* next(int32_t timeout_ms);

  std::optional<RequestId> request;  // For the engine's thread alone.

 private:
  bool ended() const { return end_.finish != TEMPER_FINISH_NOT_YET || failure_ != nullptr; }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<Token, std::string>> unread_;
  temper_piece end_{.token = -1, .text = ""};
  std::exception_ptr failure_;
  bool end_was_read_ = false;

  // The reader's.
  temper_piece piece_{};
  std::string text_;
};

}  // namespace temper::api
