#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "core/error.h"
#include "files/json.h"
#include "server/http.h"

namespace temper::server {

// A prompt that cannot fit. Clients look for this error by its type and its fields.
class ContextExceeded : public Error {
 public:
  ContextExceeded(int64_t tokens, int64_t limit);

  int64_t prompt_tokens;
  int64_t context;
};

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& value);

HttpResponse json_response(const Json& value);
// In OpenAI's form.
HttpResponse error_response(int status, std::string_view message);
// For what was thrown while a request was read. An Error other than OutOfMemory is the client's fault.
HttpResponse error_response(const std::exception& error);

}  // namespace temper::server
