#include "text/grammar/automaton.h"

#include <algorithm>
#include <unordered_set>

namespace temper::grammar {
namespace {

// In places visited, between refills. It bounds the time that an ambiguous grammar can take from other requests.
constexpr int64_t kMaxWork = 1 << 18;
constexpr int64_t kWorkOfState = 8;  // So that the states of one allowance can be numbered.
constexpr size_t kMaxStacks = 1 << 20;

}  // namespace

Automaton::Automaton(const Grammar& grammar) : grammar_(grammar) { clear(); }

void Automaton::clear() {
  numbers_ = {{Places(), kDead}};
  states_ = {{.seeds = &numbers_.begin()->first}};
  table_.assign(1, {});
  places_held_ = 0;
}

Automaton::State Automaton::next(State state, std::string_view bytes) {
  for (const char byte : bytes) state = next(state, static_cast<uint8_t>(byte));
  return state;
}

Automaton::State Automaton::explore(State state, uint8_t byte) {
  if (exhausted_) return kDead;
  int low = 0;  // The bytes from low to high all go the same way.
  int high = 255;
  Places seeds;
  for (const Place at : states_[state].waiting) {
    const Grammar::Step& step = grammar_[static_cast<Node>(at)];
    if (byte < step.low) {
      high = std::min(high, step.low - 1);
    } else if (byte > step.high) {
      low = std::max(low, step.high + 1);
    } else {
      low = std::max<int>(low, step.low);
      high = std::min<int>(high, step.high);
      seeds.push_back(place(step.next, at >> 32));
    }
  }
  work_ += std::ssize(states_[state].waiting) / 16 + std::ssize(seeds);
  const State target = state_of(std::move(seeds));
  std::fill(table_[state].begin() + low, table_[state].begin() + high + 1, target);
  return target;
}

Automaton::State Automaton::state_of(Places seeds) {
  std::ranges::sort(seeds);
  seeds.erase(std::unique(seeds.begin(), seeds.end()), seeds.end());
  if (const auto known = numbers_.find(seeds); known != numbers_.end()) return known->second;

  work_ += kWorkOfState;
  Contents contents = expand(seeds);
  if (exhausted_ || (contents.waiting.empty() && !contents.accepts)) return kDead;
  places_held_ += std::ssize(seeds) + std::ssize(contents.waiting);
  const auto number = static_cast<State>(states_.size());
  contents.seeds = &numbers_.emplace(std::move(seeds), number).first->first;
  states_.push_back(std::move(contents));
  table_.emplace_back().fill(kUnknown);
  return number;
}

// Follows every step that takes no byte.
Automaton::Contents Automaton::expand(Places open) {
  using enum Grammar::Step::Kind;
  Contents contents{};
  std::unordered_set<Place> seen;
  while (!open.empty()) {
    exhausted_ |= ++work_ > kMaxWork || stacks_.size() > kMaxStacks;
    if (exhausted_) break;
    const Place at = open.back();
    open.pop_back();
    const auto stack = static_cast<uint32_t>(at >> 32);
    const Grammar::Step& step = grammar_[static_cast<Node>(at)];
    if (step.kind == Never || !seen.insert(at).second) continue;
    if (step.kind == Byte) contents.waiting.push_back(at);
    if (step.kind == Either) open.insert(open.end(), {place(step.next, stack), place(step.other, stack)});
    if (step.kind == Call) open.push_back(place(step.other, push(place(step.next, stack))));
    if (step.kind == End && stack != kEmptyStack) open.push_back(stacks_[stack]);
    contents.accepts |= step.kind == End && stack == kEmptyStack;
  }
  return contents;
}

uint32_t Automaton::push(Place resume) {
  const auto [entry, added] = stack_numbers_.try_emplace(resume, stacks_.size());
  if (added) stacks_.push_back(resume);
  return entry->second;
}

void Automaton::forget(std::span<State> kept) {
  std::vector<Places> seeds;
  for (const State state : kept) seeds.push_back(*states_[state].seeds);
  clear();
  for (size_t i = 0; i < kept.size(); ++i) {
    refill();
    kept[i] = state_of(std::move(seeds[i]));
  }
}

}  // namespace temper::grammar
