#pragma once

#include <string>

#include "files/file_io.h"

namespace temper {

// As in llama.cpp, the line end that closes the file is no part of the text.
inline std::string read_prompt_file(const std::string& path) {
  std::string text = read_text_file(path);
  if (text.ends_with('\n')) text.resize(text.size() - (text.ends_with("\r\n") ? 2 : 1));
  return text;
}

}  // namespace temper
