#pragma once

// One client's socket: the requests that arrive on it, and their answers. All of it belongs to the server's thread.

#include <atomic>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <memory>
#include <set>

#include "server/http.h"

namespace temper::server {

using Clock = std::chrono::steady_clock;

// Closing on unread input would discard the answer on its way to the client.
constexpr std::chrono::seconds kLinger{2};

inline Clock::time_point seconds_from_now(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

class Connection {
 public:
  virtual ~Connection() = default;
  virtual void sweep(Clock::time_point now) = 0;  // Acts on the deadlines that have passed.
  virtual void abort() = 0;                       // Tells whoever is answering to give up.
  virtual void close() = 0;
};

// What the connections share.
struct Site {
  HttpOptions options;
  HttpHandlers handlers;
  std::set<std::shared_ptr<Connection>> connections;
  // A worker that is still reading a body keeps its connection, and may let go of it after the site has gone.
  std::shared_ptr<std::atomic<int64_t>> held_body_bytes = std::make_shared<std::atomic<int64_t>>(0);
  bool draining = false;
};

// The connection is among the site's until it closes.
void open_connection(boost::asio::ip::tcp::socket socket, Site& site);

}  // namespace temper::server
