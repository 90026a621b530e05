#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "files/json.h"
#include "text/text.h"

namespace temper {

class Metadata;

constexpr int64_t kMaxRequestBytes = 64'000'000;  // Of a request's JSON, for whoever reads it to check.

struct ChatMessage {
  std::string role;
  std::string content;
};

// Turns a conversation into a prompt, which Tokenizer::encode_prompt turns into tokens. Safe to share between threads.
class ChatTemplate {
 public:
  // The model's own template (ChatML, with a warning, if it has none), or `source` in its place.
  explicit ChatTemplate(const Metadata& metadata, std::string_view source = {});
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // `request` is the body of an OpenAI chat request. Its "messages", "tools", "documents", "chat_template_kwargs" and
  // "add_generation_prompt" (true by default) are read. A bad request, or the template's own refusal, is an Error.
  Text render(const Json& request) const;
  Text render(std::span<const ChatMessage> messages) const;

  const std::string& source() const;

 private:
  struct Impl;
  std::unique_ptr<const Impl> impl_;
};

// The source of a template. An empty file, or what a failed download leaves, is refused.
std::string read_template_file(const std::string& path);

}  // namespace temper
