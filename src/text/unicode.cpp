#include "text/unicode.h"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "core/error.h"

namespace temper {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

// Marks, and the vowels and finals of Hangul, can combine with what comes before them.
bool combines_backwards(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) || (code >= 0x1160 && code <= 0x11FF);
}

}  // namespace

Utf8Char first_char(std::string_view text) {
  using enum Utf8Char::Status;
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, Valid};
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, Invalid};

  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (int i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == std::ssize(text)) return {kReplacementCharacter, i, Incomplete};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {kReplacementCharacter, i, Invalid};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, size, Valid};
}

Utf8Char last_char(std::string_view text) {
  int size = 1;
  while (size < 4 && size < std::ssize(text) && (text[text.size() - size] & 0xC0) == 0x80) ++size;
  const Utf8Char last = first_char(text.substr(text.size() - size));
  return last.size == size ? last : Utf8Char{kReplacementCharacter, 1, Utf8Char::Status::Invalid};
}

std::string to_utf8(char32_t code) {
  const bool encodable = code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  utf8proc_uint8_t bytes[4];
  const auto size =
      utf8proc_encode_char(static_cast<utf8proc_int32_t>(encodable ? code : kReplacementCharacter), bytes);
  return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(size)};
}

std::string take_characters(std::string& bytes, bool final) {
  std::string characters;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Utf8Char next = first_char(rest);
    if (next.status == Utf8Char::Status::Incomplete && !final) break;
    characters += next.valid() ? rest.substr(0, next.size) : "\xEF\xBF\xBD";
    rest.remove_prefix(next.size);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return characters;
}

std::string to_nfc(std::string_view text) {
  // utf8proc orders a run of marks in quadratic time, so it gets short parts, cut where nothing combines. Only a run
  // of hundreds of marks is cut anywhere else.
  constexpr size_t kUsualPart = 256;
  constexpr size_t kLongestPart = 1024;
  std::string normal;
  while (!text.empty()) {
    size_t size = 0;
    while (size < text.size() && size < kLongestPart) {
      const Utf8Char next = first_char(text.substr(size));
      if (size >= kUsualPart && !combines_backwards(next.code)) break;
      size += next.size;
    }
    utf8proc_uint8_t* mapped = nullptr;
    const auto mapped_size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), size, &mapped,
                                          static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
    if (mapped_size < 0) fail("cannot normalise text: {}", utf8proc_errmsg(mapped_size));
    normal.append(reinterpret_cast<const char*>(mapped), mapped_size);
    text.remove_prefix(size);
  }
  return normal;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

char32_t to_upper(char32_t code) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code)); }
char32_t to_lower(char32_t code) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code)); }
bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }
bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

}  // namespace temper
