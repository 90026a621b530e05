#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/char_set.h"

namespace temper::grammar {

using Node = int32_t;

constexpr Node kNever = 0;  // Matches nothing.
constexpr Node kEnd = 1;    // Returns to the caller, or ends the text if there is none.
constexpr int64_t kUnbounded = INT64_MAX;
constexpr int64_t kMaxRepeats = 1 << 15;  // A larger upper bound is lowered to this.
constexpr int64_t kMaxNodes = 1 << 20;

// A context-free grammar over bytes: a nondeterministic automaton whose nodes can call each other. It is built from
// the end of the text backwards, so each function is given the node that follows and returns the node to start at.
// A rule is a node whose paths lead to kEnd.
class Grammar {
 public:
  struct Step {
    enum class Kind : uint8_t { Never, End, Byte, Either, Call };
    Kind kind = Kind::Never;
    uint8_t low = 0;  // The bytes that a Byte takes.
    uint8_t high = 0;
    Node next = kNever;
    Node other = kNever;  // The second way of an Either, or the rule of a Call.
  };

  Node bytes(int low, int high, Node next);
  Node literal(std::string_view text, Node next);
  Node character(const CharSet& set, Node next);  // In UTF-8.
  Node either(Node one, Node other);
  Node call(Node rule, Node next);
  Node repeat(Node rule, int64_t least, int64_t most, Node next);
  // Any bytes up to and with the first `marker`. Instead of finishing that, the text may go on at `otherwise`.
  Node until(std::string_view marker, Node next, Node otherwise = kNever);
  // Any whole text that starts with none of these, where neither counts its `ignored` bytes.
  Node unless(std::vector<std::string_view> prefixes, std::string_view ignored);

  // For loops and recursion: a node that can be used before it is defined.
  Node declare() { return add({}); }
  Node define(Node declared, Node definition);

  // To give up on a part: cut() drops the nodes that were made since size() was taken.
  size_t size() const { return steps_.size(); }
  void cut(size_t size) { steps_.resize(size); }

  // Removes the nodes from which no text can be finished, so that a match never runs into a dead end. Returns whether
  // any text matches at all.
  bool finish(Node start);

  Node start() const { return start_; }
  const Step& operator[](Node node) const { return steps_[node]; }

 private:
  Node add(const Step& step);
  Node utf8_range(char32_t first, char32_t last, Node next);

  std::vector<Step> steps_ = {{.kind = Step::Kind::Never}, {.kind = Step::Kind::End}};
  Node start_ = kNever;
};

}  // namespace temper::grammar
