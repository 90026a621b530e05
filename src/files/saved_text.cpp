#include "files/saved_text.h"

#include <string>

#include "core/error.h"

namespace temper {

std::string_view as_utf8(std::string_view bytes, std::string_view what) {
  using namespace std::string_view_literals;
  // Without a mark, a wide encoding shows by the zero bytes around ASCII characters.
  std::string form;
  for (const char byte : bytes.substr(0, 4)) form += byte == '\0' ? '0' : 'x';
  const bool utf32 = bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv) ||
                     (bytes.size() % 4 == 0 && (form == "x000" || form == "000x"));
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") || form == "x0x0" || form == "0x0x";
  require(!utf32 && !utf16, "{} is {} text; save it as UTF-8", what, utf32 ? "UTF-32" : "UTF-16");
  return bytes.substr(bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

}  // namespace temper
