#include "server/lookups.h"

#include <ctime>
#include <nlohmann/json.hpp>

#include "files/json_fields.h"
#include "server/order.h"
#include "server/responses.h"
#include "text/unicode.h"

namespace temper::server {
namespace {

constexpr size_t kMaxPieces = 1'000'000;
const int64_t kStartTime = std::time(nullptr);

Json model_of(const Service& service) {
  return {{"id", service.name},
          {"object", "model"},
          {"created", kStartTime},
          {"owned_by", "temper"},
          {"meta",
           {{"n_vocab", service.model.vocabulary()},
            {"n_ctx", service.context},
            {"n_ctx_train", service.model.trained_context},
            {"n_embd", service.model.width()},
            {"size", service.model.weight_bytes}}}};
}

// A piece that is not whole characters is given as its bytes.
Json piece_of(const Tokenizer& tokenizer, Token token) {
  const std::string_view piece = tokenizer.piece(token);
  std::string bytes(piece);
  return take_characters(bytes, true) == piece ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()));
}

}  // namespace

HttpResponse list_models(const Service& service) {
  return json_response({{"object", "list"}, {"data", Json::array({model_of(service)})}});
}

HttpResponse describe_model(const Service& service) { return json_response(model_of(service)); }

HttpResponse list_properties(const Service& service) {
  const SamplingOptions& sampling = service.defaults.sampling;
  const Json params = {{"n_predict", service.defaults.max_tokens},
                       {"seed", sampling.seed},
                       {"temperature", sampling.temperature},
                       {"top_k", sampling.top_k},
                       {"top_p", sampling.top_p},
                       {"min_p", sampling.min_p},
                       {"repeat_last_n", sampling.repeat_last_n},
                       {"repeat_penalty", sampling.repeat_penalty},
                       {"presence_penalty", sampling.presence_penalty},
                       {"frequency_penalty", sampling.frequency_penalty},
                       {"ignore_eos", service.defaults.ignore_eos},
                       {"stop", service.defaults.text.stop}};
  const Tokenizer& tokenizer = service.tokenizer;
  return json_response({{"default_generation_settings", {{"n_ctx", service.context}, {"params", params}}},
                        {"total_slots", service.sequences},
                        {"model_alias", service.name},
                        {"model_path", service.path},
                        {"modalities", {{"vision", false}, {"audio", false}}},
                        {"chat_template", service.chat.source()},
                        {"tool_format", service.chat.tool_format().name},
                        {"bos_token", tokenizer.piece(tokenizer.bos().value_or(-1))},
                        {"eos_token", tokenizer.piece(tokenizer.eos().value_or(-1))},
                        {"build_info", "temper-" TEMPER_VERSION}});
}

HttpResponse list_adapters(const Service& service, const AdapterScales& scales) {
  Json list = Json::array();
  for (size_t id = 0; id < service.adapter_paths.size(); ++id) {
    list.push_back({{"id", id}, {"path", service.adapter_paths[id]}, {"scale", scales[id]}});
  }
  return json_response(list);
}

HttpResponse list_metrics(const GeneratorStatistics& now, int64_t open_requests, int64_t refused_requests) {
  std::string text;
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n{0} {3}\n", name, help,
                        name.ends_with("_total") ? "counter" : "gauge", value);
  };
  const auto rate = [](int64_t tokens, double seconds) {
    return seconds > 0 ? static_cast<double>(tokens) / seconds : 0;
  };
  add("llamacpp:prompt_tokens_total", now.prompt_tokens, "Prompt tokens computed.");
  add("llamacpp:prompt_seconds_total", now.prompt_seconds, "Time that sequences spent on their prompts.");
  add("llamacpp:prompt_tokens_seconds", rate(now.prompt_tokens, now.prompt_seconds), "Mean speed of a prompt.");
  add("llamacpp:tokens_predicted_total", now.generated_tokens, "Tokens generated.");
  add("llamacpp:tokens_predicted_seconds_total", now.decode_seconds, "Time that sequences spent generating.");
  add("llamacpp:predicted_tokens_seconds", rate(now.generated_tokens, now.decode_seconds), "Mean speed of a reply.");
  add("llamacpp:requests_processing", now.running, "Sequences in the batch.");
  add("llamacpp:requests_deferred", now.waiting, "Sequences that wait their turn.");
  add("llamacpp:n_decode_total", now.steps, "Steps of the model.");
  add("llamacpp:spec_decode_num_draft_tokens_total", now.drafted_tokens, "Tokens drafted.");
  add("llamacpp:spec_decode_num_accepted_tokens_total", now.accepted_tokens, "Drafted tokens that were accepted.");
  add("temper:prompt_tokens_cached_total", now.reused_tokens, "Prompt tokens found in the cache.");
  add("temper:preemptions_total", now.preemptions, "Times that a sequence gave up its pages.");
  add("temper:kv_pages_in_use", now.pages_in_use, "Pages that unfinished sequences hold.");
  add("temper:kv_pages_cached", now.cached_pages, "Pages kept only for later prompts.");
  add("temper:kv_pages_free", now.free_pages, "Pages that hold nothing.");
  add("temper:requests_open", open_requests, "Requests that are not yet answered, once for each choice.");
  add("temper:requests_refused_total", refused_requests, "Requests that found the queue full.");
  return {.content_type = "text/plain; version=0.0.4", .body = text};
}

HttpResponse tokenize(const Service& service, const Json& body) {
  const Fields fields(body);
  const EncodeOptions options{fields.boolean("add_special", false), fields.boolean("parse_special", true)};
  const bool with_pieces = fields.boolean("with_pieces", false);
  const Json* content = fields.find("content");
  const std::vector<Token> tokens = content ? read_tokens(*content, service, options) : std::vector<Token>();
  require(!with_pieces || tokens.size() <= kMaxPieces, "'with_pieces' takes at most {} tokens", kMaxPieces);
  std::string text;  // A tree of millions of tokens would take many times the memory.
  for (const Token token : tokens) {
    if (!text.empty()) text += ',';
    text +=
        with_pieces ? to_text({{"id", token}, {"piece", piece_of(service.tokenizer, token)}}) : std::to_string(token);
  }
  return {.body = "{\"tokens\":[" + text + "]}"};
}

HttpResponse detokenize(const Service& service, const Json& body) {
  const Json* tokens = Fields(body).find("tokens");
  require(!tokens || (tokens->is_array() && std::ranges::all_of(*tokens, &Json::is_number)),
          "'tokens' must be a list of numbers");
  const std::vector<Token> given = tokens ? read_tokens(*tokens, service, {}) : std::vector<Token>();
  int64_t bytes = 0;
  for (const Token token : given) bytes += std::ssize(service.tokenizer.piece(token));
  require(bytes <= kMaxRequestBytes, "the tokens stand for more than {} bytes", kMaxRequestBytes);
  return json_response({{"content", service.tokenizer.decode(given, true)}});
}

HttpResponse apply_template(const Service& service, Json body) {
  return json_response({{"prompt", read_chat(std::move(body), service).prompt.str()}});
}

}  // namespace temper::server
