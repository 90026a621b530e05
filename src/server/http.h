#pragma once

// HTTP/1.1, with a limit on everything that a client can make it hold. One thread serves every socket.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace temper::server {

constexpr int64_t kMaxHeaderBytes = 32'768;
constexpr int64_t kMaxHeldBodyBytes = 1'000'000'000;  // Of all unanswered requests together.
constexpr int64_t kMaxUnsentBytes = 64'000'000;       // Of a stream whose client has fallen behind.
constexpr int64_t kMaxConnections = 4096;

struct HttpRequest {
  std::string method;                                         // HEAD arrives as GET.
  std::string path;                                           // Without the query.
  std::map<std::string, std::string, std::less<>> headers{};  // The names are in lower case.
  std::string body{};

  std::string_view header(std::string_view name) const;  // Empty if it is absent.
};

struct HttpResponse {
  int status = 200;
  std::string_view content_type = "application/json; charset=utf-8";
  std::string body;
  std::string headers;  // More of them, as whole lines.
};

// The answer to one request: either send(), or a stream of server-sent events. Use it on the server's thread, and not
// after the answer is complete. Once the client has gone, nothing has an effect.
class Exchange {
 public:
  virtual ~Exchange() = default;
  virtual void send(const HttpResponse& response) = 0;
  virtual void begin_events() = 0;
  virtual void send_event(std::string_view data) = 0;  // One line.
  virtual void end_events() = 0;
  // Is called if the client hangs up, or has already, or the server can wait no longer. It may still answer.
  virtual void on_abort(std::function<void()> action) = 0;
};

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;            // 0 for any that is free.
  double idle_seconds = 60;   // For a whole request to arrive, between requests, and for a client to read something.
  double drain_seconds = 30;  // For the answers in progress, after a signal.
  int workers = -1;           // Under 1 for the default.
};

// These run on the server's thread, and must be quick.
struct HttpHandlers {
  std::function<std::string(const HttpRequest&)> common_headers;  // For whatever the answer is.
  // Sees a request before its body is read, and may answer it.
  std::function<std::optional<HttpResponse>(const HttpRequest&)> screen;
  std::function<void(HttpRequest, std::shared_ptr<Exchange>)> handle;
};

class HttpServer {
 public:
  // Listens, or throws. From now on SIGTERM and SIGINT are blocked on this thread and on those that it starts.
  HttpServer(const HttpOptions& options, HttpHandlers handlers);
  ~HttpServer();

  std::string url() const;
  // Serves on the calling thread until SIGTERM or SIGINT, and then until the requests in progress are answered, their
  // time is up, or another signal comes.
  void run();

  // These are safe on any thread.
  void stop();                               // Makes run() return at once.
  void post(std::function<void()> action);   // To the server's thread, in order.
  void offload(std::function<void()> work);  // To a worker.

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace temper::server
