#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace temper {

constexpr char32_t kReplacementCharacter = 0xFFFD;

struct Utf8Char {
  enum class Status : uint8_t { Valid, Invalid, Incomplete };

  char32_t code;  // U+FFFD unless valid.
  int size;       // In bytes. Of ill-formed text, the part that Unicode replaces with one U+FFFD.
  Status status;

  bool valid() const { return status == Status::Valid; }
};

// `text` must not be empty.
Utf8Char first_char(std::string_view text);
Utf8Char last_char(std::string_view text);

std::string to_utf8(char32_t code);

// Moves the characters of `bytes` to the result, ill-formed ones as U+FFFD. Unless `final`, a character that more bytes
// could complete stays behind.
std::string take_characters(std::string& bytes, bool final);

// Normalisation form C of valid UTF-8.
std::string to_nfc(std::string_view text);

// These follow the methods of a Python string, apart from case mappings that change the number of characters.
bool is_space(char32_t code);
char32_t to_upper(char32_t code);
char32_t to_lower(char32_t code);

bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_printable(char32_t code);

}  // namespace temper
