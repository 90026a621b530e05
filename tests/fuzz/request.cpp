// The body of a request, as each of the server's routes reads it.

#include <nlohmann/json.hpp>

#include "engine/tiny_checkpoint.h"
#include "fuzz/harness.h"
#include "models/architecture.h"
#include "server/lookups.h"
#include "server/order.h"
#include "text/toy_vocabulary.h"

namespace temper::fuzz {
namespace {

struct Loaded {
  Model model = load_model(tiny_checkpoint());
  Tokenizer tokenizer{toy_vocabulary()};
  ChatFormat chat{ChatTemplate(toy_vocabulary())};
  grammar::TokenTrie trie{tokenizer, {}};
  Json no_defaults = Json::object();
  server::Service service{.model = model,
                          .tokenizer = tokenizer,
                          .chat = chat,
                          .trie = trie,
                          .context = 4096,
                          .adapter_paths = {"a", "b"},
                          .chat_defaults = no_defaults};
};

}  // namespace

void run(const Input& input) {
  static const Loaded loaded;
  const server::Service& service = loaded.service;
  const Json body = parse_json(input[""], "the request");
  attempt([&] { TEMPER_ASSERT(Json::accept(server::tokenize(service, body).body)); });
  attempt([&] { TEMPER_ASSERT(Json::accept(server::detokenize(service, body).body)); });

  const server::Api api = body.contains("messages") ? server::Api::Chat : server::Api::Text;
  const server::Order order = server::read_order(api, body, service, {});
  TEMPER_ASSERT(order.choices() >= 1 && order.choices() <= server::kMaxChoices);
  const Sampler sampler(order.settings.sampling, service.model.vocabulary());
  const Detokenizer text(service.tokenizer, order.settings.text);
}

}  // namespace temper::fuzz
