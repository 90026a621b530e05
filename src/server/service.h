#pragma once

#include <string>
#include <vector>

#include "engine/generator.h"
#include "text/grammar/constraint.h"
#include "text/reply/chat_format.h"

namespace temper::server {

// The seed that stands for a new random one in each request, as in llama.cpp.
constexpr uint32_t kRandomSeed = UINT32_MAX;

// A loaded model, as the routes see it. Nothing in it changes, so any thread may read it.
struct Service {
  std::string name;  // For clients.
  std::string path;
  const Model& model;
  const Tokenizer& tokenizer;
  const ChatFormat& chat;
  const grammar::TokenTrie& trie;
  int64_t context = 0;
  int64_t sequences = 0;
  std::vector<std::string> adapter_paths;

  // For what a request leaves out.
  Request defaults;
  const Json& chat_defaults;  // Members of a chat request.
};

}  // namespace temper::server
