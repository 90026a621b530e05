#pragma once

#include <string>
#include <vector>

#include "files/metadata.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace temper {

// Tokens 0 to 255 are the bytes; these follow.
enum ToyToken : Token { kBos = 256, kEnd, kThink, kUser, kDE, kFG, kQuestionNewline, kAA, kAAAA };

inline Metadata toy_vocabulary(const std::string& pre = "gpt-2") {
  std::vector<std::string> tokens;
  tokens.reserve(kAAAA + 1);
  char32_t stand_in = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    tokens.push_back(to_utf8(byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD ? stand_in++ : byte));
  }
  tokens.insert(tokens.end(), {"<s>", "<|im_end|>", "<think>", "<|user|>", "DE", "FG", "?Ċ", "aa", "aaaa"});
  std::vector<int32_t> types(tokens.size(), 1);
  types[kBos] = 3;
  types[kThink] = types[kUser] = 4;

  Metadata metadata;
  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.pre", pre);
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.merges", std::vector<std::string>{"D E", "F G", "a a", "aa aa"});
  metadata.set("tokenizer.ggml.bos_token_id", uint32_t{kBos});
  metadata.set("tokenizer.ggml.add_bos_token", false);
  return metadata;
}

}  // namespace temper
