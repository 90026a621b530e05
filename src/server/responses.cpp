#include "server/responses.h"

#include <nlohmann/json.hpp>

#include "core/log.h"

namespace temper::server {
namespace {

// These are llama.cpp's.
std::string_view error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 404:
      return "not_found_error";
    case 500:
      return "server_error";
    case 503:
      return "unavailable_error";
    default:
      return "invalid_request_error";
  }
}

}  // namespace

ContextExceeded::ContextExceeded(int64_t tokens, int64_t limit)
    : Error(fmt::format("the request ({} tokens) exceeds the available context size ({} tokens)", tokens, limit)),
      prompt_tokens(tokens),
      context(limit) {}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

HttpResponse json_response(const Json& value) { return {.body = to_text(value)}; }

HttpResponse error_response(int status, std::string_view message) {
  if (status == 500) log_warning("a request failed: {}", message);
  return {.status = status,
          .body = to_text({{"error", {{"code", status}, {"message", message}, {"type", error_type(status)}}}}),
          .headers = status == 503   ? "Retry-After: 1\r\n"
                     : status == 401 ? "WWW-Authenticate: Bearer\r\n"
                                     : ""};
}

HttpResponse error_response(const std::exception& error) {
  if (const auto* exceeded = dynamic_cast<const ContextExceeded*>(&error)) {
    const Json details = {{"code", 400},
                          {"message", error.what()},
                          {"type", "exceed_context_size_error"},
                          {"n_prompt_tokens", exceeded->prompt_tokens},
                          {"n_ctx", exceeded->context}};
    return {.status = 400, .body = to_text({{"error", details}})};
  }
  const bool clients_fault = dynamic_cast<const Error*>(&error) && !dynamic_cast<const OutOfMemory*>(&error);
  return error_response(clients_fault ? 400 : 500, error.what());
}

}  // namespace temper::server
