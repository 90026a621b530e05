// Text to tokens, and back. All of it runs on the caller's thread.

#include <nlohmann/json.hpp>

#include "api/boundary.h"
#include "api/session.h"

namespace temper::api {
namespace {

Session& session_of(const temper_model* model) { return *not_null(model, "model").session; }

template <class Encode>
temper_status give_tokens(temper_token** tokens, size_t* token_count, Encode encode) {
  return guard([&] {
    temper_token*& first = cleared(tokens, "tokens");
    size_t& count = cleared(token_count, "token_count");
    const std::vector<Token> encoded = encode();
    first = copy_for_caller<Token>(encoded);
    count = encoded.size();
  });
}

template <class Conversation>
std::vector<Token> prompt_for(Session& session, const Conversation& conversation) {
  const ChatTemplate& chat = session.chat_template();
  return checking_arguments([&] { return session.tokenizer().encode_prompt(chat.render(conversation)); });
}

}  // namespace
}  // namespace temper::api

using namespace temper;
using namespace temper::api;

temper_status temper_tokenize(const temper_model* model, const char* text, size_t text_size, uint32_t flags,
                              temper_token** tokens, size_t* token_count) {
  return give_tokens(tokens, token_count, [&] {
    require_flags(flags, TEMPER_TEXT_NO_BOS | TEMPER_TEXT_NO_PARSE_SPECIAL);
    const std::string_view bytes(array_of(text, text_size, "text").data(), text_size);
    const EncodeOptions options{.add_special = (flags & TEMPER_TEXT_NO_BOS) == 0,
                                .parse_special = (flags & TEMPER_TEXT_NO_PARSE_SPECIAL) == 0};
    return checking_arguments([&] { return session_of(model).tokenizer().encode(bytes, options); });
  });
}

temper_status temper_tokenize_chat(const temper_model* model, const temper_message* messages, size_t message_count,
                                   temper_token** tokens, size_t* token_count) {
  return give_tokens(tokens, token_count, [&] {
    std::vector<ChatMessage> conversation;
    for (const temper_message& message : array_of(messages, message_count, "messages")) {
      conversation.push_back(
          {&not_null(message.role, "a message's role"), &not_null(message.content, "a message's content")});
    }
    return prompt_for(session_of(model), std::span<const ChatMessage>(conversation));
  });
}

temper_status temper_tokenize_chat_json(const temper_model* model, const char* request, temper_token** tokens,
                                        size_t* token_count) {
  return give_tokens(tokens, token_count, [&] {
    const std::string_view text = &not_null(request, "request");
    require_range(std::ssize(text), 0, kMaxRequestBytes, "the request's size");
    return prompt_for(session_of(model), checking_arguments([&] { return parse_json(text, "the request"); }));
  });
}

temper_status temper_detokenize(const temper_model* model, const temper_token* tokens, size_t token_count,
                                uint32_t flags, char** text, size_t* text_size) {
  return guard([&] {
    if (text_size != nullptr) *text_size = 0;
    char*& result = cleared(text, "text");
    require_flags(flags, TEMPER_TEXT_SHOW_SPECIAL);
    const Session& session = session_of(model);
    const std::span<const Token> given = array_of(tokens, token_count, "tokens");
    const int64_t known = std::max<int64_t>(session.model().vocabulary(), session.tokenizer().size());
    for (const Token token : given) require_range(token, 0, known - 1, "a token");

    const std::string decoded = session.tokenizer().decode(given, flags != 0);
    result = copy_for_caller<char>(decoded);
    if (text_size != nullptr) *text_size = decoded.size();
  });
}
