// A read is always pending, so a client that hangs up is noticed at once, whatever its request is waiting for.

#include "server/connection.h"

#include <array>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <utility>

#include "core/ascii.h"
#include "server/responses.h"
#include "text/chat.h"

namespace temper::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::seconds kPingPeriod{15};  // Keeps proxies from closing a stream that waits its turn.

HttpRequest head_of(const http::request<http::string_body>& message) {
  const std::string target(message.target());
  HttpRequest request{.method = message.method() == http::verb::head ? "GET" : std::string(message.method_string()),
                      .path = target.substr(0, target.find('?'))};
  for (const auto& field : message) {
    request.headers[ascii_lower(std::string(field.name_string()))] = std::string(field.value());
  }
  return request;
}

class HttpConnection final : public Connection, public Exchange, public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(tcp::socket socket, Site& site) : socket_(std::move(socket)), site_(site) {}
  ~HttpConnection() override { hold_body(0); }  // Not when it closes: the body may still wait for a worker.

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

  void abort() override {
    if (on_abort_) std::exchange(on_abort_, nullptr)();
  }

  void sweep(Clock::time_point now) override {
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

  void close() override {
    if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
    const auto self = shared_from_this();
    error_code ignored;
    socket_.close(ignored);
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
    const int64_t total = *all_body_bytes_ += bytes - std::exchange(held_body_bytes_, bytes);
    return bytes == 0 || total <= kMaxHeldBodyBytes;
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
  std::shared_ptr<std::atomic<int64_t>> all_body_bytes_ = site_.held_body_bytes;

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

}  // namespace

void open_connection(tcp::socket socket, Site& site) {
  const auto connection = std::make_shared<HttpConnection>(std::move(socket), site);
  site.connections.insert(connection);
  connection->start();
}

}  // namespace temper::server
