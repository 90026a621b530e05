#pragma once

// Text as editors and other programs save it. Every reader of text comes through here.

#include <string_view>

namespace temper {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// The text without its byte-order mark. UTF-16 and UTF-32 are refused by name, in an error that starts with `what`.
std::string_view as_utf8(std::string_view bytes, std::string_view what);

}  // namespace temper
