#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/error.h"

namespace temper::hub {

// The server could not be reached, or the transfer broke off: trying again may help.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct HttpRequest {
  std::string url;
  std::string token;  // Sent only to the scheme, host and port of `token_url`, wherever redirects lead.
  std::string token_url;
  int64_t first_byte = 0;    // Asks for the rest of the resource from here.
  int timeout_seconds = 10;  // To connect, and for any silence afterwards.
};

struct HttpResponse {
  int status = 0;
  std::string next_page;  // From the Link header.

  bool ok() const { return status == 200 || status == 206; }
};

// Takes a piece of a successful response's body, and the piece's place in the whole resource. A server that ignores
// `first_byte` starts at 0.
using HttpSink = std::function<void(int64_t offset, std::string_view piece)>;

// Follows redirects. Throws NetworkError, or whatever `sink` throws.
HttpResponse http_get(const HttpRequest& request, const HttpSink& sink);

// Percent-encodes all but the slashes.
std::string escape_path(std::string_view path);

}  // namespace temper::hub
