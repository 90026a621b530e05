#include "text/grammar/constraint.h"

#include <algorithm>
#include <array>

#include "core/math.h"
#include "text/unicode.h"

namespace temper::grammar {
namespace {

using State = Automaton::State;

constexpr int kMaxPlainCharacters = 20;
constexpr size_t kMaxPieceBytes = 1024;
constexpr size_t kKeptStates = 64;  // More than a draft's tokens.
constexpr size_t kKeptMasks = 64;

// Not what ends or escapes a string, or starts a tag.
bool is_plain(char32_t code) { return code >= ' ' && code != '"' && code != '\\' && code != '<'; }

bool is_plain(std::string_view piece) {
  for (int count = 0; !piece.empty(); ++count) {
    const Utf8Char next = first_char(piece);
    if (!next.valid() || !is_plain(next.code) || count == kMaxPlainCharacters) return false;
    piece.remove_prefix(next.size);
  }
  return true;
}

void add_once(std::vector<State>& states, State state) {
  if (std::ranges::find(states, state) == states.end()) states.push_back(state);
}

// Adds the states that one plain character leads to.
void add_plain_successors(Automaton& automaton, State state, std::vector<State>& successors) {
  struct Form {
    int lead_low, lead_high, second_low, second_high, size;
  };
  constexpr std::array<Form, 8> kUtf8 = {{{0xC2, 0xDF, 0x80, 0xBF, 2},
                                          {0xE0, 0xE0, 0xA0, 0xBF, 3},
                                          {0xE1, 0xEC, 0x80, 0xBF, 3},
                                          {0xED, 0xED, 0x80, 0x9F, 3},
                                          {0xEE, 0xEF, 0x80, 0xBF, 3},
                                          {0xF0, 0xF0, 0x90, 0xBF, 4},
                                          {0xF1, 0xF3, 0x80, 0xBF, 4},
                                          {0xF4, 0xF4, 0x80, 0x8F, 4}}};
  const auto step = [&](const std::vector<State>& from, int low, int high) {
    std::vector<State> to;
    for (const State at : from) {
      for (int byte = low; byte <= high; ++byte) {
        if (is_plain(byte)) add_once(to, automaton.next(at, static_cast<uint8_t>(byte)));
      }
    }
    return to;
  };
  for (const State reached : step({state}, 0, 0x7F)) add_once(successors, reached);
  for (const Form& form : kUtf8) {
    std::vector<State> states = step(step({state}, form.lead_low, form.lead_high), form.second_low, form.second_high);
    for (int byte = 2; byte < form.size; ++byte) states = step(states, 0x80, 0xBF);
    for (const State reached : states) add_once(successors, reached);
  }
}

// May answer no where the search would be wide.
bool takes_all_plain_tokens(Automaton& automaton, State state) {
  std::vector<State> seen = {state};  // Breadth first, so each is met at its least depth.
  for (size_t depth = 0, done = 0; depth < kMaxPlainCharacters; ++depth) {
    for (const size_t end = seen.size(); done < end; ++done) {
      add_plain_successors(automaton, seen[done], seen);
      if (seen.size() > 4 * kMaxPlainCharacters || std::ranges::count(seen, Automaton::kDead) > 0) return false;
    }
  }
  return true;
}

void allow(TokenMask& mask, Token token) { mask[token / 32] |= 1U << token % 32; }

}  // namespace

TokenTrie::TokenTrie(const Tokenizer& tokenizer, std::span<const Token> markers)
    : tokenizer_(tokenizer), markers_(markers.begin(), markers.end()), plain_mask_(ceil_div(tokenizer.size(), 32)) {
  std::vector<Token> plain;
  std::vector<Token> others;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    longest_piece_ = std::max(longest_piece_, tokenizer.piece(token).size());
    if (is_text(token)) (is_plain(tokenizer.piece(token)) ? plain : others).push_back(token);
  }
  for (const Token token : plain) allow(plain_mask_, token);
  plain_ = build(std::move(plain));
  others_ = build(std::move(others));
}

bool TokenTrie::is_text(Token token) const {
  const size_t size = tokenizer_.piece(token).size();
  if (size == 0 || size > kMaxPieceBytes || tokenizer_.is_end(token)) return false;
  return tokenizer_.is_control(token) ? std::ranges::count(markers_, token) > 0
                                      : tokenizer_.type(token) != TokenType::Unused;
}

std::vector<TokenTrie::Branch> TokenTrie::build(std::vector<Token> tokens) const {
  std::ranges::sort(tokens, {}, [&](Token token) { return tokenizer_.piece(token); });
  std::vector<Branch> trie;
  std::vector<size_t> path;
  const auto close_below = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].end = static_cast<int32_t>(trie.size());
  };
  std::string_view previous;
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer_.piece(token);
    const size_t shared = std::ranges::mismatch(piece, previous).in1 - piece.begin();
    close_below(std::min(shared, piece.size() - 1));  // Two tokens of one spelling get a last branch each.
    while (path.size() < piece.size()) {
      trie.push_back({static_cast<uint8_t>(piece[path.size()]), static_cast<uint16_t>(path.size()), 0, -1});
      path.push_back(trie.size() - 1);
    }
    trie.back().token = token;
    previous = piece;
  }
  close_below(0);
  return trie;
}

void TokenTrie::walk(std::span<const Branch> trie, Automaton& automaton, State state, TokenMask& mask) {
  std::array<State, kMaxPieceBytes + 1> path;
  path[0] = state;
  for (size_t at = 0; at < trie.size();) {
    const Branch& branch = trie[at];
    const State reached = path[branch.depth + 1] = automaton.next(path[branch.depth], branch.byte);
    if (reached != Automaton::kDead && branch.token >= 0) allow(mask, branch.token);
    at = reached == Automaton::kDead ? branch.end : at + 1;
  }
}

TokenMask TokenTrie::allowed(Automaton& automaton, State state) const {
  TokenMask mask = plain_mask_;
  if (!takes_all_plain_tokens(automaton, state)) {
    std::ranges::fill(mask, 0);
    walk(plain_, automaton, state, mask);
  }
  walk(others_, automaton, state, mask);
  if (state == Automaton::kDead || automaton.accepts(state)) {
    for (const Token token : tokenizer_.end_tokens()) allow(mask, token);
  }
  return mask;
}

Constraint::Constraint(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie)
    : grammar_(std::move(grammar)), trie_(trie), automaton_(*grammar_), states_{automaton_.start()} {}

std::span<const uint32_t> Constraint::allowed(std::span<const Token> reply) {
  const State state = state_after(reply);
  if (!masks_.contains(state)) {
    if (masks_.size() == kKeptMasks) masks_.clear();
    masks_[state] = trie_.allowed(automaton_, state);
  }
  return masks_[state];
}

bool Constraint::admits(std::span<const Token> reply) {
  const bool ended = !reply.empty() && trie_.tokenizer().is_end(reply.back());
  const State state = state_after(reply.first(reply.size() - ended));
  return !exhausted() && (ended ? automaton_.accepts(state) : state != Automaton::kDead);
}

State Constraint::state_after(std::span<const Token> reply) {
  const auto undone = static_cast<size_t>(tokens_.end() - std::ranges::mismatch(tokens_, reply).in1);
  if (undone < states_.size()) {
    tokens_.resize(tokens_.size() - undone);
    states_.resize(states_.size() - undone);
  } else {
    tokens_.clear();
    states_ = {automaton_.start()};
  }
  for (const Token token : reply.subspan(tokens_.size())) {
    make_room();
    const std::string_view piece = trie_.tokenizer().piece(token);
    states_.push_back(trie_.is_text(token) ? automaton_.next(states_.back(), piece) : Automaton::kDead);
    tokens_.push_back(token);
  }
  make_room();
  return states_.back();
}

void Constraint::make_room() {
  if (automaton_.crowded()) {
    if (states_.size() > kKeptStates) states_.erase(states_.begin(), states_.end() - kKeptStates);
    automaton_.forget(states_);
    masks_.clear();
  }
  automaton_.refill();
}

}  // namespace temper::grammar
