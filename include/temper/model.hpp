// Loading, tokenizing and generating. temper/model.h says what each option means, and what is safe between threads.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "temper/error.hpp"
#include "temper/model.h"

namespace temper::inline v1 {

using Token = temper_token;

struct Adapter {
  std::string path;
  float scale = 1;
};

struct ModelOptions {
  std::string device = {};
  int64_t context = 0;
  int threads = 0;
  int parallel = 4;
  int gpu_layers = -1;
  int max_draft = 15;
  int min_draft = 0;
  std::string cache_type_k = {};
  std::string cache_type_v = {};
  std::string speculation = {};
  std::string draft = {};
  std::string chat_template = {};
  std::vector<Adapter> adapters = {};
};

struct TokenizeOptions {
  bool add_bos = true;
  bool parse_special = true;
};

struct Message {
  std::string role;
  std::string content;
};

struct GenerateOptions {
  int64_t max_tokens = -1;
  int64_t seed = -1;
  float temperature = 0.8F;
  int top_k = 40;
  float top_p = 0.95F;
  float min_p = 0.05F;
  int repeat_last_n = 64;
  float repeat_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::vector<std::string> stop = {};
  std::vector<float> adapter_scales = {};
  bool ignore_eos = false;
};

enum class Finish : temper_finish {
  NotYet = TEMPER_FINISH_NOT_YET,
  EndToken = TEMPER_FINISH_END_TOKEN,
  StopString = TEMPER_FINISH_STOP_STRING,
  MaxTokens = TEMPER_FINISH_MAX_TOKENS,
  ContextFull = TEMPER_FINISH_CONTEXT_FULL,
  Cancelled = TEMPER_FINISH_CANCELLED,
};

// All that has been read from a stream.
struct Reply {
  std::string text;
  std::vector<Token> tokens;
  Finish finish = Finish::NotYet;
  int64_t reused_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

namespace model_detail {

template <auto Release>
struct Releaser {
  void operator()(auto* pointer) const { Release(pointer); }
};

template <class T, auto Release = temper_free>
using Owned = std::unique_ptr<T, Releaser<Release>>;

template <class Tokenize, class... Args>
std::vector<Token> tokens_from(Tokenize tokenize, Args... args) {
  Token* first = nullptr;
  size_t count = 0;
  check(tokenize(args..., &first, &count));
  const Owned<Token> owned(first);
  return {first, first + count};
}

}  // namespace model_detail

// The path of "owner/name[:quant]" in the Hugging Face cache, into which it is downloaded if need be.
inline std::string download(const std::string& reference) {
  char* path = nullptr;
  check(temper_download(error_detail::c_string(reference), &path));
  return model_detail::Owned<char>(path).get();
}

// A reply that is being generated. Destroying it cancels that.
class Stream {
 public:
  // The text that the next token makes final, which may be empty and is valid until the next call. Nothing at the end.
  std::optional<std::string_view> next() { return next_within(-1); }
  // Gives empty text, and no token, if the time runs out.
  std::optional<std::string_view> next(std::chrono::milliseconds timeout) {
    return next_within(static_cast<int32_t>(std::clamp<int64_t>(timeout.count(), 0, INT32_MAX)));
  }

  // Reads to the end.
  Reply read() {
    while (next()) continue;
    return reply_;
  }

  const Reply& reply() const { return reply_; }
  void cancel() { temper_stream_cancel(handle_.get()); }  // From any thread.

 private:
  friend class Model;
  explicit Stream(temper_stream* handle) : handle_(handle) {}

  std::optional<std::string_view> next_within(int32_t timeout_ms) {
    const temper_piece* piece = nullptr;
    const temper_status status = temper_stream_next(handle_.get(), timeout_ms, &piece);
    if (status == TEMPER_TIMED_OUT) return "";
    check(status);
    if (piece->finish == TEMPER_FINISH_NOT_YET) {
      reply_.tokens.push_back(piece->token);
      reply_.text.append(piece->text, piece->text_size);
      return std::string_view(piece->text, piece->text_size);
    }
    reply_.finish = static_cast<Finish>(piece->finish);
    reply_.reused_tokens = piece->reused_tokens;
    reply_.drafted_tokens = piece->drafted_tokens;
    reply_.accepted_tokens = piece->accepted_tokens;
    return std::nullopt;
  }

  model_detail::Owned<temper_stream, temper_stream_close> handle_;
  Reply reply_;
};

// Its streams may outlive it.
class Model {
 public:
  explicit Model(const std::string& path, const ModelOptions& options = {}) {
    using error_detail::c_string;
    std::vector<temper_adapter> adapters;
    adapters.reserve(options.adapters.size());
    for (const Adapter& adapter : options.adapters) adapters.push_back({c_string(adapter.path), adapter.scale});
    const temper_model_options plain{.struct_size = sizeof plain,
                                     .device = c_string(options.device),
                                     .context = options.context,
                                     .threads = options.threads,
                                     .parallel = options.parallel,
                                     .gpu_layers = options.gpu_layers,
                                     .max_draft = options.max_draft,
                                     .cache_type_k = c_string(options.cache_type_k),
                                     .cache_type_v = c_string(options.cache_type_v),
                                     .speculation = c_string(options.speculation),
                                     .draft = c_string(options.draft),
                                     .chat_template = c_string(options.chat_template),
                                     .adapters = adapters.data(),
                                     .adapter_count = adapters.size(),
                                     .min_draft = options.min_draft};
    temper_model* handle = nullptr;
    check(temper_model_open(c_string(path), &plain, &handle));
    handle_.reset(handle);
  }

  int64_t context() const { return temper_model_context(handle_.get()); }
  int64_t vocabulary_size() const { return temper_model_vocabulary_size(handle_.get()); }
  std::string device() const { return temper_model_device(handle_.get()); }

  std::vector<Token> tokenize(std::string_view text, TokenizeOptions options = {}) const {
    const uint32_t flags =
        (options.add_bos ? 0 : TEMPER_TEXT_NO_BOS) | (options.parse_special ? 0 : TEMPER_TEXT_NO_PARSE_SPECIAL);
    return model_detail::tokens_from(temper_tokenize, handle_.get(), text.data(), text.size(), flags);
  }

  std::vector<Token> tokenize_chat(const std::vector<Message>& messages) const {
    using error_detail::c_string;
    std::vector<temper_message> plain;
    plain.reserve(messages.size());
    for (const Message& message : messages) plain.push_back({c_string(message.role), c_string(message.content)});
    return model_detail::tokens_from(temper_tokenize_chat, handle_.get(), plain.data(), plain.size());
  }

  std::vector<Token> tokenize_chat_json(const std::string& request) const {
    return model_detail::tokens_from(temper_tokenize_chat_json, handle_.get(), error_detail::c_string(request));
  }

  std::string detokenize(std::span<const Token> tokens, bool show_special = false) const {
    char* text = nullptr;
    size_t size = 0;
    const uint32_t flags = show_special ? TEMPER_TEXT_SHOW_SPECIAL : 0;
    check(temper_detokenize(handle_.get(), tokens.data(), tokens.size(), flags, &text, &size));
    return {model_detail::Owned<char>(text).get(), size};
  }

  Stream generate(std::span<const Token> prompt, const GenerateOptions& options = {}) const {
    std::vector<const char*> stop(options.stop.size());
    std::ranges::transform(options.stop, stop.begin(), error_detail::c_string);
    const temper_generate_options plain{.struct_size = sizeof plain,
                                        .max_tokens = options.max_tokens,
                                        .seed = options.seed,
                                        .temperature = options.temperature,
                                        .top_k = options.top_k,
                                        .top_p = options.top_p,
                                        .min_p = options.min_p,
                                        .repeat_last_n = options.repeat_last_n,
                                        .repeat_penalty = options.repeat_penalty,
                                        .frequency_penalty = options.frequency_penalty,
                                        .presence_penalty = options.presence_penalty,
                                        .stop = stop.data(),
                                        .stop_count = stop.size(),
                                        .adapter_scales = options.adapter_scales.data(),
                                        .adapter_scale_count = options.adapter_scales.size(),
                                        .flags = options.ignore_eos ? uint64_t{TEMPER_GENERATE_IGNORE_EOS} : 0};
    temper_stream* stream = nullptr;
    check(temper_generate(handle_.get(), prompt.data(), prompt.size(), &plain, &stream));
    return Stream(stream);
  }

  // Continues the text as it is.
  Stream generate(std::string_view prompt, const GenerateOptions& options = {}) const {
    return generate(tokenize(prompt), options);
  }

  // Replies to a conversation.
  Stream chat(const std::vector<Message>& messages, const GenerateOptions& options = {}) const {
    return generate(tokenize_chat(messages), options);
  }

 private:
  model_detail::Owned<temper_model, temper_model_close> handle_;
};

}  // namespace temper::inline v1
