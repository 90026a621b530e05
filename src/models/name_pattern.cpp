#include "models/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/error.h"

namespace temper {
namespace {

std::string message_of(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

}  // namespace

NamePattern::NamePattern(std::string text) : text_(std::move(text)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text_.c_str()), text_.size(), 0, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail("'{}' is not a regular expression: {}, at offset {}", text_, message_of(error), offset);
}

bool NamePattern::is_found_in(std::string_view name) const {
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int status =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, match.get(), nullptr);
  if (status < 0 && status != PCRE2_ERROR_NOMATCH) fail("cannot match '{}': {}", text_, message_of(status));
  return status >= 0;
}

}  // namespace temper
