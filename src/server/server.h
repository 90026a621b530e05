#pragma once

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "engine/engine_thread.h"
#include "server/http.h"
#include "server/service.h"

namespace temper::server {

struct ServerOptions {
  HttpOptions http;
  std::vector<std::string> api_keys;              // With none, anybody may ask.
  std::vector<std::string> cors_origins = {"*"};  // The web pages that may read answers.
  int64_t max_queue = 1024;                       // Choices, beyond those that can run at once.
  bool no_chat_page = false;
};

// The routes, and the life of the threads behind them. Sockets have one thread, the reading of requests a few workers,
// and the engine the thread that calls serve().
class Server {
 public:
  // Listens from now on, and answers that the model is loading. A signal before serve() ends the process.
  explicit Server(ServerOptions options);
  ~Server();

  std::string url() const { return http_.url(); }
  // Returns after a signal, once the requests in progress are over.
  void serve(const Service& service, Generator& generator, const AdapterScales& adapters);

 private:
  struct Route;

  std::string cors_headers(const HttpRequest& request) const;
  std::optional<HttpResponse> screen(const HttpRequest& request) const;
  bool is_authorised(const HttpRequest& request) const;
  std::shared_ptr<void> take_places(int64_t count, Exchange& exchange);  // Null, having answered, if there is no room.
  void handle(HttpRequest request, const std::shared_ptr<Exchange>& exchange);
  HttpResponse look_up(const Route& route) const;
  std::function<void()> work_on(const Route& route, const std::string& body, const AdapterScales& adapters,
                                const std::shared_ptr<Exchange>& exchange, std::shared_ptr<void> place);
  void shut_down();

  ServerOptions options_;
  std::atomic<const Service*> service_ = nullptr;
  std::atomic<int64_t> open_requests_ = 0;
  int64_t refused_requests_ = 0;  // This and the next belong to the sockets' thread.
  AdapterScales adapters_;
  HttpServer http_;
  EngineThread engine_;
  std::atomic<bool> shutting_down_ = false;
  std::thread http_thread_;
};

}  // namespace temper::server
