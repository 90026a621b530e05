#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/grammar.h"

namespace temper::grammar {

// A deterministic automaton for a grammar, whose states are made when they are first reached. A state is a set of
// places in the grammar, each with its stack of calls. From then on a byte costs one look-up.
class Automaton {
 public:
  using State = uint16_t;
  static constexpr State kDead = 0;

  explicit Automaton(const Grammar& grammar);

  State start() { return state_of({place(grammar_.start(), kEmptyStack)}); }
  State next(State state, uint8_t byte) {
    const State known = table_[state][byte];
    return known != kUnknown ? known : explore(state, byte);
  }
  State next(State state, std::string_view bytes);
  bool accepts(State state) const { return states_[state].accepts; }

  // Renews the allowance of work. Past it every new state is dead, and exhausted() stays true.
  void refill() { work_ = 0; }
  bool exhausted() const { return exhausted_; }

  // Whether it is time for forget(), which drops every state but those given, and renumbers them.
  bool crowded() const { return states_.size() > kCrowdedStates || places_held_ > kCrowdedPlaces; }
  void forget(std::span<State> kept);

 private:
  using Place = uint64_t;  // A stack in the high half and a node in the low.
  using Places = std::vector<Place>;

  struct Contents {
    const Places* seeds;  // What the state was made from.
    Places waiting;       // Those that take a byte.
    bool accepts = false;
  };

  static constexpr State kUnknown = UINT16_MAX;
  static constexpr uint32_t kEmptyStack = 0;
  static constexpr size_t kCrowdedStates = 8192;
  static constexpr int64_t kCrowdedPlaces = 1 << 21;

  static Place place(Node node, uint32_t stack) { return Place{stack} << 32 | static_cast<uint32_t>(node); }
  State explore(State state, uint8_t byte);
  State state_of(Places seeds);
  Contents expand(Places open);
  uint32_t push(Place resume);
  void clear();

  const Grammar& grammar_;
  std::vector<std::array<State, 256>> table_;
  std::vector<Contents> states_;
  std::map<Places, State> numbers_;
  Places stacks_ = {0};  // A stack is the place at which its latest call resumes.
  std::unordered_map<Place, uint32_t> stack_numbers_;
  int64_t work_ = 0;
  int64_t places_held_ = 0;
  bool exhausted_ = false;
};

}  // namespace temper::grammar
