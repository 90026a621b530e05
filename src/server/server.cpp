#include "server/server.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/log.h"
#include "files/file_io.h"
#include "server/lookups.h"
#include "server/responses.h"
#include "server/task.h"

namespace temper::server {

struct Server::Route {
  enum class Kind {
    Page,
    Health,
    Models,
    Model,
    Properties,
    Metrics,
    Adapters,
    SetAdapters,
    Tokenize,
    Detokenize,
    Template,
    Chat,
    Text
  };

  std::string_view method;
  std::string_view path;  // One that ends in '*' stands for all that start so.
  Kind kind;

  bool is_public() const { return kind == Kind::Page || kind == Kind::Health || kind == Kind::Models; }

  // With no method, any route of that path.
  static const Route* find(std::string_view method, std::string_view path) {
    using enum Kind;
    static constexpr Route kRoutes[] = {{"GET", "/", Page},
                                        {"GET", "/health", Health},
                                        {"GET", "/v1/health", Health},
                                        {"GET", "/models", Models},
                                        {"GET", "/v1/models", Models},
                                        {"GET", "/v1/models/*", Model},
                                        {"GET", "/props", Properties},
                                        {"GET", "/metrics", Metrics},
                                        {"GET", "/lora-adapters", Adapters},
                                        {"POST", "/lora-adapters", SetAdapters},
                                        {"POST", "/tokenize", Tokenize},
                                        {"POST", "/detokenize", Detokenize},
                                        {"POST", "/apply-template", Template},
                                        {"POST", "/chat/completions", Chat},
                                        {"POST", "/v1/chat/completions", Chat},
                                        {"POST", "/v1/completions", Text}};
    const auto* found = std::ranges::find_if(kRoutes, [&](const Route& route) {
      const bool here = route.path.ends_with('*') ? path.starts_with(route.path.substr(0, route.path.size() - 1))
                                                  : path == route.path;
      return here && method == route.method;
    });
    return found == std::end(kRoutes) ? nullptr : found;
  }

  // As the header Allow lists them.
  static std::string methods_of(std::string_view path) {
    std::string methods;
    for (const std::string_view method : {"GET", "POST"}) {
      if (find(method, path) != nullptr) methods += fmt::format("{}{}", methods.empty() ? "" : ", ", method);
    }
    return methods;
  }
};

namespace {

// Takes a time that tells nothing of the key.
bool is_key(std::string_view given, std::string_view key) {
  size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  return difference == 0;
}

}  // namespace

Server::Server(ServerOptions options)
    : options_(std::move(options)),
      http_(options_.http, {.common_headers = std::bind_front(&Server::cors_headers, this),
                            .screen = std::bind_front(&Server::screen, this),
                            .handle = std::bind_front(&Server::handle, this)}),
      http_thread_([this] {
        http_.run();
        if (!service_ && !shutting_down_) std::_Exit(0);  // Loading cannot be interrupted, and has nothing to save.
        engine_.stop();
      }) {}

Server::~Server() { shut_down(); }

void Server::shut_down() {
  shutting_down_ = true;
  http_.stop();
  if (http_thread_.joinable()) http_thread_.join();
}

void Server::serve(const Service& service, Generator& generator, const AdapterScales& adapters) {
  adapters_ = adapters;
  service_ = &service;
  log_info("{} is ready: {} tokens of context, {} replies at once, tool calls in the {} format", service.name,
           service.context, service.sequences, service.chat.tool_format().name);
  try {
    engine_.run(generator);
  } catch (...) {
    shut_down();  // Before the service goes.
    throw;
  }
  shut_down();
}

std::string Server::cors_headers(const HttpRequest& request) const {
  const auto allows = [&](std::string_view origin) { return std::ranges::count(options_.cors_origins, origin) > 0; };
  if (allows("*")) return "Access-Control-Allow-Origin: *\r\n";
  const std::string_view origin = request.header("origin");
  return "Vary: Origin\r\n" + (allows(origin) ? fmt::format("Access-Control-Allow-Origin: {}\r\n", origin) : "");
}

bool Server::is_authorised(const HttpRequest& request) const {
  std::string_view given = request.header("authorization");
  if (given.starts_with("Bearer ") || given.starts_with("bearer ")) given.remove_prefix(7);
  return options_.api_keys.empty() || std::ranges::any_of(options_.api_keys, [&](const std::string& key) {
           return is_key(given, key) || is_key(request.header("x-api-key"), key);
         });
}

std::optional<HttpResponse> Server::screen(const HttpRequest& request) const {
  if (request.method == "OPTIONS") {
    return HttpResponse{
        .headers = "Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: *, Authorization\r\n"};
  }
  const Route* route = Route::find(request.method, request.path);
  if (!(route && route->is_public()) && !is_authorised(request)) return error_response(401, "Invalid API Key");
  if (const std::string methods = route ? "" : Route::methods_of(request.path); !methods.empty()) {
    HttpResponse refusal = error_response(405, fmt::format("{} takes {}", quote(request.path), methods));
    refusal.headers = fmt::format("Allow: {}\r\n", methods);
    return refusal;
  }
  if (!route || (route->kind == Route::Kind::Page && options_.no_chat_page)) {
    return error_response(404, fmt::format("there is no route {}", quote(request.path)));
  }
  if (route->kind == Route::Kind::Page) return chat_page();
  if (!service_) return error_response(503, "Loading model");
  return route->method == "GET" ? std::optional(look_up(*route)) : std::nullopt;
}

HttpResponse Server::look_up(const Route& route) const {
  using enum Route::Kind;
  switch (route.kind) {
    case Models:
      return list_models(*service_);
    case Model:
      return describe_model(*service_);
    case Properties:
      return list_properties(*service_);
    case Metrics:
      return list_metrics(engine_.statistics(), open_requests_, refused_requests_);
    case Adapters:
      return list_adapters(*service_, adapters_);
    default:
      return json_response({{"status", "ok"}});
  }
}

// A request that is alone is never refused, since it would be no better off later.
std::shared_ptr<void> Server::take_places(int64_t count, Exchange& exchange) {
  if (open_requests_ > 0 && open_requests_ + count > service_.load()->sequences + options_.max_queue) {
    ++refused_requests_;
    exchange.send(error_response(503, fmt::format("the queue is full: it has {} places", options_.max_queue)));
    return nullptr;
  }
  open_requests_ += count;
  return {this, [count](Server* server) { server->open_requests_ -= count; }};
}

void Server::handle(HttpRequest request, const std::shared_ptr<Exchange>& exchange) {
  std::shared_ptr<void> place = take_places(1, *exchange);
  if (!place) return;
  const Route& route = *Route::find(request.method, request.path);
  http_.offload([this, &route, body = std::move(request.body), adapters = adapters_, exchange,
                 place = std::move(place)]() mutable {
    try {
      http_.post(work_on(route, body, adapters, exchange, std::move(place)));
    } catch (const std::exception& error) {
      http_.post([exchange, response = error_response(error)] { exchange->send(response); });
    }
  });
}

// Runs on a worker, and returns what the sockets' thread is to do next.
std::function<void()> Server::work_on(const Route& route, const std::string& body, const AdapterScales& adapters,
                                      const std::shared_ptr<Exchange>& exchange, std::shared_ptr<void> place) {
  using enum Route::Kind;
  const Service& service = *service_;
  Json json = parse_json(body, "the request");
  if (route.kind == Chat || route.kind == Text) {
    Order order = read_order(route.kind == Chat ? Api::Chat : Api::Text, std::move(json), service, adapters);
    return [this, &service, order = std::move(order), exchange, place = std::move(place)]() mutable {
      place.reset();  // For one a choice, now that their number is known.
      place = take_places(order.choices(), *exchange);
      if (place) start_task(std::move(order), service, engine_, http_, exchange, std::move(place));
    };
  }
  if (route.kind == SetAdapters) {
    return [this, scales = read_adapter_scales(json, service), exchange] {
      adapters_ = scales;
      exchange->send(json_response({{"success", true}}));
    };
  }
  HttpResponse response = route.kind == Tokenize     ? tokenize(service, json)
                          : route.kind == Detokenize ? detokenize(service, json)
                                                     : apply_template(service, std::move(json));
  return [exchange, response = std::move(response)] { exchange->send(response); };
}

}  // namespace temper::server
