#include "server/http.h"

#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <chrono>
#include <csignal>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "server/connection.h"

namespace temper::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

constexpr int kDefaultWorkers = 4;
constexpr std::chrono::milliseconds kSweepPeriod{100};

void allow_many_sockets() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 2 * kMaxConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Only the server's thread takes these. On another they would break off a call, such as a read of the model; and
// ThreadSanitizer would hold the handler back for as long as that call blocks.
void mask_signals(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT}) sigaddset(&signals, signal);
  pthread_sigmask(how, &signals, nullptr);
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const HttpOptions& options, HttpHandlers handlers)
      : site_{options, std::move(handlers)}, workers_(options.workers > 0 ? options.workers : kDefaultWorkers) {
    allow_many_sockets();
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
    mask_signals(SIG_UNBLOCK);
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
      open_connection(std::move(socket), site_);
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

HttpServer::HttpServer(const HttpOptions& options, HttpHandlers handlers) {
  mask_signals(SIG_BLOCK);  // First, since a thread starts with the mask of the one that makes it.
  impl_ = std::make_unique<Impl>(options, std::move(handlers));
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const { return impl_->url(); }
void HttpServer::run() { impl_->run(); }
void HttpServer::stop() { impl_->io().stop(); }
void HttpServer::post(std::function<void()> action) { asio::post(impl_->io(), std::move(action)); }
void HttpServer::offload(std::function<void()> work) { asio::post(impl_->workers(), std::move(work)); }

}  // namespace temper::server
