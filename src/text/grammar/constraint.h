#pragma once

// Constrained decoding: which tokens keep a reply within a grammar.

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "text/grammar/automaton.h"
#include "text/tokenizer.h"

namespace temper::grammar {

using TokenMask = std::vector<uint32_t>;  // A bit for each token.

// A vocabulary arranged for walking an automaton over all its tokens. Safe to share between threads.
//
// Most tokens are short plain text, which a JSON string or free text takes whole. Those are in a trie of their own,
// which is not walked for a state that is first shown to take any such text.
class TokenTrie {
 public:
  // Of the control tokens only `markers` count as their spelling; the rest are never allowed, but to end the text.
  TokenTrie(const Tokenizer& tokenizer, std::span<const Token> markers);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::vector<Token>& markers() const { return markers_; }
  size_t longest_piece() const { return longest_piece_; }  // In bytes.
  bool is_text(Token token) const;
  TokenMask allowed(Automaton& automaton, Automaton::State state) const;

 private:
  // Stored in the order of a depth-first walk.
  struct Branch {
    uint8_t byte;
    uint16_t depth;
    int32_t end;  // Of the branches below it.
    Token token;  // That ends here; negative for none.
  };

  std::vector<Branch> build(std::vector<Token> tokens) const;
  static void walk(std::span<const Branch> trie, Automaton& automaton, Automaton::State state, TokenMask& mask);

  const Tokenizer& tokenizer_;
  std::vector<Token> markers_;
  size_t longest_piece_ = 1;
  std::vector<Branch> plain_;
  std::vector<Branch> others_;
  TokenMask plain_mask_;
};

// Follows one reply. Its answers depend only on the tokens given, which may go back as well as forward.
class Constraint {
 public:
  Constraint(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie);

  // The tokens that may follow, valid until the next call. After a reply that breaks the grammar, only end tokens.
  std::span<const uint32_t> allowed(std::span<const Token> reply);
  // Whether the reply is the start of a text of the grammar or, if it closes with an end token, a whole one.
  bool admits(std::span<const Token> reply);
  // The grammar was too ambiguous to follow in good time, and nothing is admitted any more.
  bool exhausted() const { return automaton_.exhausted(); }

 private:
  Automaton::State state_after(std::span<const Token> reply);
  void make_room();

  std::shared_ptr<const Grammar> grammar_;
  const TokenTrie& trie_;
  Automaton automaton_;
  std::vector<Token> tokens_;
  std::vector<Automaton::State> states_;  // Before each of the latest tokens, and after the last.
  std::unordered_map<Automaton::State, TokenMask> masks_;
};

}  // namespace temper::grammar
