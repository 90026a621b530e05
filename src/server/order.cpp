#include "server/order.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "core/log.h"
#include "files/file_io.h"
#include "files/json_fields.h"
#include "ops/sample.h"
#include "server/responses.h"

namespace temper::server {
namespace {

constexpr size_t kMaxStops = 256;
constexpr size_t kMaxStopBytes = 4096;

Token read_token(const Json& value, const Service& service) {
  if (!value.is_number_integer() || value < 0 || value >= service.model.vocabulary()) {
    fail("{} is not a token: they are the numbers below {}", quote(to_text(value)), service.model.vocabulary());
  }
  return value.get<Token>();
}

// A token, or a text that stands for each of its tokens.
void add_bias(const Json& tokens, const Json& bias, const Service& service, SamplingOptions& sampling) {
  require(bias.is_number() || bias == false, "a value of 'logit_bias' must be a number, or false to ban the token");
  for (const Token token : read_tokens(Json::array({tokens}), service, {.add_special = false})) {
    sampling.logit_bias[token] = bias.is_number() ? bias.get<float>() : -INFINITY;
  }
}

void read_biases(const Json& biases, const Service& service, SamplingOptions& sampling) {
  require(biases.is_structured(), "'logit_bias' must be an object, or a list of pairs");
  for (const auto& entry : biases.items()) {
    const Json& value = entry.value();
    if (biases.is_array()) {
      require(value.is_array() && value.size() == 2, "'logit_bias' must be an object, or a list of pairs");
      add_bias(value[0], value[1], service, sampling);
      continue;
    }
    const std::string& key = entry.key();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), number);
    add_bias(error == std::errc() && end == key.data() + key.size() ? Json(number) : Json(key), value, service,
             sampling);
  }
}

void read_sampling(const Fields& body, const Service& service, SamplingOptions& sampling) {
  for (const auto& [name, value] : {std::pair("temperature", &sampling.temperature),
                                    {"top_p", &sampling.top_p},
                                    {"min_p", &sampling.min_p},
                                    {"repeat_penalty", &sampling.repeat_penalty},
                                    {"frequency_penalty", &sampling.frequency_penalty},
                                    {"presence_penalty", &sampling.presence_penalty}}) {
    *value = static_cast<float>(body.number(name, *value));
  }
  sampling.top_k = static_cast<int>(body.integer("top_k", sampling.top_k));
  sampling.repeat_last_n = static_cast<int>(body.integer("repeat_last_n", sampling.repeat_last_n, -1));
  const int64_t seed = body.integer("seed", sampling.seed, INT64_MIN, INT64_MAX);
  sampling.seed = seed == -1 || seed == kRandomSeed ? std::random_device()() : static_cast<uint32_t>(seed ^ seed >> 32);
  if (const Json* biases = body.find("logit_bias")) read_biases(*biases, service, sampling);
}

std::vector<std::string> read_stops(const Json& given) {
  std::vector<std::string> stops;
  require(given.size() <= kMaxStops, "there are more than {} stop strings", kMaxStops);
  for (const Json& stop : given) {  // A string iterates as a list of itself.
    require(stop.is_string() && !given.is_object(), "'stop' must be a string or a list of strings");
    require(stops.emplace_back(stop).size() <= kMaxStopBytes, "a stop string is longer than {} bytes", kMaxStopBytes);
  }
  return stops;
}

Request read_settings(const Fields& body, const Service& service, const AdapterScales& adapters) {
  Request settings = service.defaults;
  read_sampling(body, service, settings.sampling);
  for (const char* name : {"max_tokens", "max_completion_tokens", "n_predict"}) {
    settings.max_tokens = body.integer(name, settings.max_tokens, -2, INT64_MAX);
  }
  if (const Json* stops = body.find("stop")) settings.text.stop = read_stops(*stops);
  settings.completions = static_cast<int>(body.integer("n", 1, 1, kMaxChoices));
  settings.ignore_eos = body.boolean("ignore_eos", settings.ignore_eos);
  settings.reuse_prefix = body.boolean("cache_prompt", settings.reuse_prefix);
  settings.adapters = body.find("lora") ? read_adapter_scales(*body.find("lora"), service) : adapters;
  return settings;
}

// Chat has a flag and a count; the older API has only a count, under the flag's name.
void read_logprobs(const Fields& body, Order& order) {
  const Json* flag = body.find("logprobs");
  int64_t count = body.integer("n_probs", 0, 0, kMaxTopTokens);
  if (flag && flag->is_number()) count = body.integer("logprobs", 0, 0, kMaxTopTokens);
  order.style.logprobs = count > 0 || (flag && flag->is_number()) || body.boolean("logprobs", false);
  count = body.integer("top_logprobs", count, 0, kMaxTopTokens);
  require(order.style.logprobs || count == 0, "'top_logprobs' needs 'logprobs' to be true");
  order.settings.sampling.top_logprobs = static_cast<int>(count);
}

// These change what the answer means, so they must not be passed over as unknown fields are.
void refuse_unsupported(const Fields& body) {
  require(body.string("grammar", "").empty(), "'grammar' is not supported; use a JSON schema");
  require(body.string("suffix", "").empty(), "'suffix' is not supported");
  require(!body.boolean("echo", false), "'echo' is not supported");
  require(!body.boolean("post_sampling_probs", false), "'post_sampling_probs' is not supported");
  require(!body.find("best_of") || body.integer("best_of", 1) <= body.integer("n", 1), "'best_of' is not supported");
}

// Many clients send these with every request, so they are not refused. The log names each that is turned on, once.
void note_absent_samplers(const Fields& body) {
  static struct {
    const char* name;
    double off;
    std::atomic<bool> noted;
  } samplers[] = {
      {"mirostat", 0}, {"dry_multiplier", 0}, {"xtc_probability", 0}, {"typical_p", 1}, {"dynatemp_range", 0}};
  for (auto& [name, off, noted] : samplers) {
    const Json* value = body.find(name);
    if (value && *value != off && !noted.exchange(true)) log_warning("a request sets '{}', which has no effect", name);
  }
}

// A text that is far too long is refused without the seconds that tokenizing it would take.
void refuse_huge(size_t bytes, const Service& service) {
  const auto least_tokens = static_cast<int64_t>(bytes / service.trie.longest_piece());
  if (least_tokens > service.context) throw ContextExceeded(least_tokens, service.context);
}

std::vector<std::vector<Token>> read_prompts(const Json* given, const Service& service) {
  require(given != nullptr, "'prompt' is missing");
  const bool several = given->is_array() && !given->empty() && std::ranges::none_of(*given, &Json::is_number);
  require(!several || given->size() <= kMaxChoices, "there are more than {} prompts", kMaxChoices);
  std::vector<std::vector<Token>> prompts;
  for (size_t i = 0; i < (several ? given->size() : 1); ++i) {
    const Json& prompt = several ? (*given)[i] : *given;
    size_t bytes = 0;
    for (const Json& part : prompt) bytes += part.is_string() ? part.get_ref<const std::string&>().size() : 0;
    refuse_huge(bytes, service);
    prompts.push_back(read_tokens(prompt, service, {}));
  }
  return prompts;
}

}  // namespace

Order read_order(Api api, Json body, const Service& service, const AdapterScales& adapters) {
  const Fields fields(body);
  refuse_unsupported(fields);
  note_absent_samplers(fields);
  Order order{.settings = read_settings(fields, service, adapters),
              .style = {.api = api,
                        .stream = fields.boolean("stream", false),
                        .include_usage = fields.object("stream_options").boolean("include_usage", false),
                        .timings_per_token = fields.boolean("timings_per_token", false)}};
  read_logprobs(fields, order);
  if (api == Api::Chat) {
    ChatTurn turn = read_chat(std::move(body), service);
    refuse_huge(turn.prompt.size(), service);
    order.prompts = {service.tokenizer.encode_prompt(turn.prompt)};
    order.grammar = std::move(turn.grammar);
    order.style.shape = std::move(turn.shape);
  } else {
    order.prompts = read_prompts(fields.find("prompt"), service);
    order.grammar = requested_grammar(body);
    order.style.shape = std::make_shared<const ReplyShape>();
  }
  order.settings.text.shown = service.trie.markers();

  require(order.choices() <= kMaxChoices, "the prompts times 'n' are more than {}", kMaxChoices);
  for (const std::vector<Token>& prompt : order.prompts) {
    require(!prompt.empty(), "the prompt is empty");
    if (std::ssize(prompt) > service.context) throw ContextExceeded(std::ssize(prompt), service.context);
  }
  return order;
}

ChatTurn read_chat(Json body, const Service& service) {
  const Fields fields(body);
  fields.object("chat_template_kwargs");  // Checks its type.
  Json variables = service.chat_defaults.value("chat_template_kwargs", Json::object());
  if (const std::string effort = fields.string("reasoning_effort", ""); !effort.empty()) {
    effort == "none" ? variables["enable_thinking"] = false : variables["reasoning_effort"] = effort;
  }
  for (const auto& variable : variables.items())
    body["chat_template_kwargs"].emplace(variable.key(), Json(variable.value()));
  if (!fields.find("reasoning_format"))
    body["reasoning_format"] = service.chat_defaults.value("reasoning_format", "auto");
  return service.chat.prepare(std::move(body));
}

AdapterScales read_adapter_scales(const Json& list, const Service& service) {
  require(list.is_array(), "the adapters must be a list of objects with 'id' and 'scale'");
  std::vector<float> scales(service.adapter_paths.size());
  for (const Json& entry : list) {
    const Fields fields(entry, "lora[]");
    const int64_t id = fields.integer("id", std::nullopt);
    require(id >= 0 && id < std::ssize(scales), "there is no adapter {}: the server has {}", id, scales.size());
    scales[id] = static_cast<float>(fields.number("scale", 1));
  }
  return AdapterScales(std::move(scales));
}

std::vector<Token> read_tokens(const Json& value, const Service& service, EncodeOptions options) {
  require(value.is_string() || value.is_array(), "a text must be a string or a list of tokens, not {}",
          value.type_name());
  std::vector<Token> tokens;
  for (const Json& part : value) {
    if (part.is_string()) {
      const std::vector<Token> more = service.tokenizer.encode(part.get_ref<const std::string&>(), options);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else {
      tokens.push_back(read_token(part, service));
    }
    options.add_special = false;
  }
  return tokens;
}

}  // namespace temper::server
