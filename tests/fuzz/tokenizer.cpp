// A tokenizer from "vocabulary.gguf" or from tokenizer.json and its companions, which then encodes and decodes "text".

#include "text/tokenizer.h"

#include <algorithm>

#include "fuzz/harness.h"
#include "text/detokenizer.h"
#include "text/grammar/constraint.h"
#include "text/hf_tokenizer.h"
#include "text/text.h"

void temper::fuzz::run(const Input& input) {
  const std::string path = input.folder() + (input["vocabulary.gguf"].empty() ? "" : "/vocabulary.gguf");
  const Tokenizer tokenizer(read_tokenizer_metadata(path));
  const grammar::TokenTrie trie(tokenizer, {});
  const std::string text(input["text"]);

  const auto is_token = [&](Token token) { return token >= 0 && token < tokenizer.size(); };
  for (const std::vector<Token>& tokens : {tokenizer.encode(text), tokenizer.encode(text, {false, false}),
                                           tokenizer.encode_prompt(Text(text, /*untrusted=*/true))}) {
    TEMPER_ASSERT(std::ranges::all_of(tokens, is_token));
    TEMPER_ASSERT(is_utf8(tokenizer.decode(tokens, true)));

    Detokenizer stream(tokenizer, {.stop = {std::string(input["stop"])}});
    std::string sent;
    for (const Token token : tokens) sent += stream.push(token);
    sent += stream.finish();
    TEMPER_ASSERT(is_utf8(sent));
    TEMPER_ASSERT(input["stop"].empty() || !is_utf8(input["stop"]) || sent.find(input["stop"]) == std::string::npos);
  }
}
