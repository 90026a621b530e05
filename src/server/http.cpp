// One thread serves every socket. A read is always pending on each, so a client that hangs up is noticed at once,
// whatever its request is waiting for.

#include "server/http.h"

#include <sys/resource.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <csignal>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "server/responses.h"
#include "text/chat.h"

namespace temper::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kDefaultWorkers = 4;
constexpr auto kSweepPeriod = 100ms;
constexpr auto kPingPeriod = 15s;  // Keeps proxies from closing a stream that waits its turn.
constexpr auto kLinger = 2s;       // Closing on unread input would discard the answer on its way to the client.

Clock::time_point seconds_from_now(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

HttpRequest head_of(const http::request<http::string_body>& message) {
  const std::string target(message.target());
  HttpRequest request{.method = message.method() == http::verb::head ? "GET" : std::string(message.method_string()),
                      .path = target.substr(0, target.find('?'))};
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    request.headers[name] = std::string(field.value());
  }
  return request;
}

class Connection;

// What the connections share.
struct Site {
  HttpOptions options;
  HttpHandlers handlers;
  std::set<std::shared_ptr<Connection>> connections;
  int64_t held_body_bytes = 0;
  bool draining = false;
};

class Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, Site& site) : socket_(std::move(socket)), site_(site) {}

  void start() {
    error_code ignored;
    socket_.set_option(tcp::no_delay(true), ignored);
    await_request();
    read();
    if (std::ssize(site_.connections) > kMaxConnections) {
      refuse(error_response(503, fmt::format("the server has its limit of {} connections", kMaxConnections)));
    }
  }

  void send(const HttpResponse& response) override {
    if (phase_ != Phase::Answering) return;
    write(head(response, fmt::format("Content-Length: {}\r\n", response.body.size())) +
          (head_only_ ? "" : response.body));
    complete();
  }

  void begin_events() override {
    if (phase_ != Phase::Answering) return;
    phase_ = Phase::Streaming;
    keep_alive_ &= chunked_;
    write(head({.content_type = "text/event-stream", .headers = "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n"},
               chunked_ ? "Transfer-Encoding: chunked\r\n" : ""));
  }

  void send_event(std::string_view data) override { write_chunk(fmt::format("data: {}\n\n", data)); }

  void end_events() override {
    write_chunk("");
    if (phase_ == Phase::Streaming) complete();
  }

  void on_abort(std::function<void()> action) override {
    on_abort_ = std::move(action);
    if (phase_ != Phase::Answering) abort();
  }

  void abort() {
    if (on_abort_) std::exchange(on_abort_, nullptr)();
  }

  void sweep(Clock::time_point now) {
    if (is_writing()) {
      if (now > write_deadline_) close();
    } else if (phase_ == Phase::Streaming) {
      if (now > last_write_ + kPingPeriod) write_chunk(":\n\n");
    } else if (phase_ == Phase::Reading && now > deadline_) {
      refuse(error_response(408, fmt::format("the request did not arrive within {} s", site_.options.idle_seconds)));
    } else if (phase_ == Phase::Idle ? now > deadline_ || site_.draining
                                     : phase_ == Phase::Closing && now > deadline_) {
      close();
    }
  }

  void close() {
    if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
    const auto self = shared_from_this();
    error_code ignored;
    socket_.close(ignored);
    hold_body(0);
    site_.connections.erase(self);
    abort();
  }

 private:
  enum class Phase { Idle, Reading, Answering, Streaming, Answered, Closing, Closed };

  void await_request() {
    phase_ = Phase::Idle;
    deadline_ = seconds_from_now(site_.options.idle_seconds);
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(kMaxRequestBytes);
    request_ = {};
    common_headers_.clear();
    head_only_ = false;
  }

  void read() {
    socket_.async_read_some(asio::buffer(received_), [self = shared_from_this()](error_code error, size_t size) {
      if (error) return self->close();
      self->read_more(size);
    });
  }

  void read_more(size_t size) {
    if (phase_ == Phase::Closed) return;
    const bool wanted = phase_ == Phase::Idle || phase_ == Phase::Reading;
    if (!wanted && std::ssize(input_) > kMaxHeaderBytes) keep_alive_ = false;  // Too far ahead of the answers.
    if (wanted || keep_alive_) input_.append(received_.data(), size);
    if (wanted) parse();
    read();
  }

  void parse() {
    if (std::exchange(phase_, Phase::Reading) == Phase::Idle) deadline_ = seconds_from_now(site_.options.idle_seconds);
    error_code error;
    while (phase_ == Phase::Reading && !error && !input_.empty()) {
      const bool had_header = parser_->is_header_done();
      parser_->eager(had_header);
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (!had_header && parser_->is_header_done()) screen();
      if (phase_ != Phase::Reading) return;
      if (!hold_body(std::ssize(parser_->get().body())))
        return refuse(error_response(503, "the server holds too many large requests"));
      if (!error && parser_->is_done()) return dispatch();
    }
    if (error == http::error::body_limit) return refuse_body();
    if (error == http::error::header_limit || std::ssize(input_) > kMaxHeaderBytes) {
      return refuse(error_response(431, fmt::format("the header is longer than {} bytes", kMaxHeaderBytes)));
    }
    if (error && error != http::error::need_more)
      refuse(error_response(400, "the request is not valid HTTP: " + error.message()));
  }

  void screen() {
    const auto& message = parser_->get();
    request_ = head_of(message);
    common_headers_ = site_.handlers.common_headers(request_);
    keep_alive_ = message.keep_alive();
    chunked_ = message.version() >= 11;
    head_only_ = message.method() == http::verb::head;
    if (const std::optional<HttpResponse> answer = site_.handlers.screen(request_)) {
      keep_alive_ &= parser_->is_done();
      phase_ = Phase::Answering;
      send(*answer);
    } else if (parser_->content_length().value_or(0) > kMaxRequestBytes) {
      refuse_body();
    } else if (boost::beast::iequals(message[http::field::expect], "100-continue") && chunked_) {
      write("HTTP/1.1 100 Continue\r\n\r\n");
    }
  }

  void dispatch() {
    phase_ = Phase::Answering;
    request_.body = std::move(parser_->get().body());
    site_.handlers.handle(std::move(request_), shared_from_this());
  }

  bool hold_body(int64_t bytes) {
    site_.held_body_bytes += bytes - std::exchange(held_body_bytes_, bytes);
    return bytes == 0 || site_.held_body_bytes <= kMaxHeldBodyBytes;
  }

  void refuse_body() { refuse(error_response(413, fmt::format("the body is longer than {} bytes", kMaxRequestBytes))); }

  void refuse(const HttpResponse& response) {
    phase_ = Phase::Answering;
    keep_alive_ = false;
    send(response);
  }

  std::string head(const HttpResponse& response, std::string_view framing) {
    keep_alive_ &= !site_.draining;
    const std::string reason(http::obsolete_reason(http::int_to_status(response.status)));
    return fmt::format(
        "HTTP/1.1 {} {}\r\nServer: temper\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n"
        "Connection: {}\r\n{}{}{}\r\n",
        response.status, reason, response.content_type, keep_alive_ ? "keep-alive" : "close", framing, common_headers_,
        response.headers);
  }

  void write_chunk(std::string_view data) {
    if (phase_ != Phase::Streaming) return;
    if (std::ssize(unsent_) > kMaxUnsentBytes) return close();
    write(chunked_ ? fmt::format("{:x}\r\n{}\r\n", data.size(), data) : std::string(data));
  }

  bool is_writing() const { return !sending_.empty(); }

  void write(std::string_view bytes) {
    unsent_ += bytes;
    if (!is_writing()) write_more();
  }

  void write_more() {
    if (sent_ == sending_.size()) {
      sending_ = std::exchange(unsent_, {});
      sent_ = 0;
    }
    if (!is_writing()) return phase_ == Phase::Answered ? go_on() : void();
    last_write_ = Clock::now();
    write_deadline_ = seconds_from_now(site_.options.idle_seconds);
    socket_.async_write_some(asio::buffer(sending_) + sent_,
                             [self = shared_from_this()](error_code error, size_t size) {
                               if (error) return self->close();
                               self->sent_ += size;
                               self->write_more();
                             });
  }

  void complete() {
    phase_ = Phase::Answered;
    on_abort_ = nullptr;
    parser_.reset();
    hold_body(0);
    if (!is_writing()) go_on();
  }

  // After all of an answer has been sent.
  void go_on() {
    if (keep_alive_ && !site_.draining) {
      await_request();
      if (!input_.empty()) parse();
      return;
    }
    phase_ = Phase::Closing;
    keep_alive_ = false;
    deadline_ = Clock::now() + kLinger;
    error_code ignored;
    socket_.shutdown(tcp::socket::shutdown_send, ignored);
  }

  tcp::socket socket_;
  Site& site_;
  Phase phase_ = Phase::Idle;
  Clock::time_point deadline_;

  std::array<char, 16'384> received_;
  std::string input_;  // Not yet parsed.
  std::optional<http::request_parser<http::string_body>> parser_;
  HttpRequest request_;
  int64_t held_body_bytes_ = 0;

  std::string common_headers_;
  bool keep_alive_ = true;
  bool chunked_ = true;
  bool head_only_ = false;
  std::function<void()> on_abort_;
  std::string sending_;
  size_t sent_ = 0;
  std::string unsent_;
  Clock::time_point last_write_;
  Clock::time_point write_deadline_;
};

void allow_many_sockets() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 2 * kMaxConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Asio's handler would make a call that another thread is in, such as a read of the model, fail.
void resume_calls_after(int signal) {
  struct sigaction action{};
  sigaction(signal, nullptr, &action);
  action.sa_flags |= SA_RESTART;
  sigaction(signal, &action, nullptr);
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const HttpOptions& options, HttpHandlers handlers)
      : site_{options, std::move(handlers)}, workers_(options.workers > 0 ? options.workers : kDefaultWorkers) {
    allow_many_sockets();
    for (const int signal : {SIGTERM, SIGINT}) resume_calls_after(signal);
    try {
      const tcp::endpoint endpoint =
          *tcp::resolver(io_).resolve(options.host, std::to_string(options.port), tcp::resolver::passive).begin();
      acceptor_ = tcp::acceptor(io_, endpoint);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on {} port {}: {}", options.host, options.port, error.code().message());
    }
  }

  std::string url() const {
    const std::string host = endpoint_.address().to_string();
    return fmt::format("http://{}:{}", endpoint_.address().is_v6() ? "[" + host + "]" : host, endpoint_.port());
  }

  void run() {
    await_signal();
    sweep();
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        log_warning("a request was dropped: {}", error.what());
      }
    }
    for (const auto& connection : std::set(site_.connections)) connection->close();
    workers_.stop();
    workers_.join();
  }

  asio::io_context& io() { return io_; }
  asio::thread_pool& workers() { return workers_; }

 private:
  // After a failure, such as having no descriptor left, the next sweep tries again.
  void accept() {
    accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      accepting_ = false;
      if (error) return;
      (*site_.connections.insert(std::make_shared<Connection>(std::move(socket), site_)).first)->start();
      if (!site_.draining) accept();
    });
  }

  void await_signal() {
    signals_.async_wait([this](error_code error, int /*signal*/) {
      if (error) return;
      drain_deadline_ = seconds_from_now(site_.draining ? 0 : site_.options.drain_seconds);
      if (!std::exchange(site_.draining, true))
        log_info("finishing the requests in progress; signal again to end them");
      acceptor_.close(error);
      await_signal();
    });
  }

  void sweep() {
    timer_.expires_after(kSweepPeriod);
    timer_.async_wait([this](error_code /*error*/) { sweep(); });
    const Clock::time_point now = Clock::now();
    for (const auto& connection : std::vector(site_.connections.begin(), site_.connections.end())) {
      if (site_.draining && now > drain_deadline_) connection->abort();
      connection->sweep(now);
    }
    if (!site_.draining && !accepting_) accept();
    if (site_.draining && (site_.connections.empty() || now > drain_deadline_ + kLinger)) io_.stop();
  }

  asio::io_context io_;
  Site site_;
  asio::thread_pool workers_;
  tcp::acceptor acceptor_{io_};
  tcp::endpoint endpoint_;
  asio::signal_set signals_{io_, SIGTERM, SIGINT};
  asio::steady_timer timer_{io_};
  Clock::time_point drain_deadline_;
  bool accepting_ = false;
};

std::string_view HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

HttpServer::HttpServer(const HttpOptions& options, HttpHandlers handlers)
    : impl_(std::make_unique<Impl>(options, std::move(handlers))) {}
HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return impl_->url(); }
void HttpServer::run() { impl_->run(); }
void HttpServer::stop() { impl_->io().stop(); }
void HttpServer::post(std::function<void()> action) { asio::post(impl_->io(), std::move(action)); }
void HttpServer::offload(std::function<void()> work) { asio::post(impl_->workers(), std::move(work)); }

}  // namespace temper::server
