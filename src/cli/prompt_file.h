#pragma once

#include <string>

#include "files/file_io.h"
#include "text/tokenizer.h"

namespace temper {

// CRLF is read as LF. As in llama.cpp, the line end that closes the file is no part of the text.
inline std::string read_prompt_file(const std::string& path) {
  std::string text = read_text_file(path, kMaxTextBytes);
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at];
  }
  text.resize(kept);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

}  // namespace temper
