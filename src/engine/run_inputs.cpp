#include "engine/run_inputs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/math.h"

namespace temper {
namespace {

// Writes `capacity` records: those given, and then padding.
template <class Record>
void put(int32_t* words, const std::vector<Record>& records, int64_t capacity, const Record& padding = {}) {
  TEMPER_ASSERT(std::ssize(records) <= capacity);
  if (!records.empty()) std::memcpy(words, records.data(), records.size() * sizeof(Record));
  for (auto i = std::ssize(records); i < capacity; ++i)
    std::memcpy(words + i * kWordsOf<Record>, &padding, sizeof padding);
}

}  // namespace

InputLayout::InputLayout(const PlanShape& shape) : total(0) {
  const auto place = [this](int64_t words) { return std::exchange(total, total + round_up(words, 4)); };
  tokens = place(shape.rows);
  positions = place(shape.rows);
  slots = place(shape.rows);
  sequences = place(shape.sequences * kWordsOf<SequenceSpan>);
  states = place(shape.sequences * kWordsOf<StateSpan>);
  own_rows = place(shape.rows);
  previous_rows = place(shape.rows);
  wanted_rows = place(shape.outputs);
  rules = place(shape.outputs * kWordsOf<SampleRule>);
  tail = place(shape.tail_words);
}

void StateInputs::clear() {
  sequences.clear();
  own_rows.clear();
  previous_rows.clear();
}

void RunInputs::clear_inputs() {
  for (auto* words : {&tokens_, &positions_, &slots_, &pages_, &wanted_rows_}) words->clear();
  sequences_.clear();
  rules_.clear();
  adjustments_.clear();
  masks_.clear();
  row_adapters_.clear();
  wanted_adapters_.clear();
}

void RunInputs::set_rows(std::span<const Piece> pieces) {
  clear_inputs();
  outputs_.clear();
  for (const Piece& piece : pieces) {
    const Sequence& sequence = *piece.entry->sequence;
    const int64_t end = piece.first_position + piece.rows;
    const std::span<const int32_t> pages = sequence.pages().first(pages_for(end));
    sequences_.push_back({.first_row = static_cast<int32_t>(rows()),
                          .row_count = static_cast<int32_t>(piece.rows),
                          .kv_length = static_cast<int32_t>(end),
                          .first_page = static_cast<int32_t>(pages_.size())});
    pages_.insert(pages_.end(), pages.begin(), pages.end());
    for (int64_t position = piece.first_position; position < end; ++position) {
      if (const int64_t output = position - (end - piece.outputs); output >= 0) {
        wanted_rows_.push_back(static_cast<int32_t>(rows()));
        wanted_adapters_.push_back(&sequence.adapters());
        outputs_.push_back({piece.entry, position, piece.first_output + output});
      }
      row_adapters_.push_back(&sequence.adapters());
      tokens_.push_back(sequence.tokens()[position]);
      positions_.push_back(static_cast<int32_t>(position));
      slots_.push_back(pages[position / kPageTokens] * kPageTokens + static_cast<int32_t>(position % kPageTokens));
    }
  }
}

void RunInputs::set_slice(int64_t first, int64_t count) {
  clear_inputs();
  state_.clear();
  for (int64_t row = first; row < first + count; ++row) {
    wanted_rows_.push_back(static_cast<int32_t>(row));
    wanted_adapters_.push_back(&outputs_[row].entry->sequence->adapters());
  }
}

void RunInputs::set_rules(std::span<const Output> outputs) {
  // An adjustment's index counts from the start of the tail, so blank ones stand where the page tables go.
  adjustments_.assign(ceil_div(std::ssize(pages_), kWordsOf<LogitAdjustment>), {});
  for (const Output& output : outputs) {
    const StepEntry& entry = *output.entry;
    const std::span<const Token> history = entry.sequence->tokens().first(output.position + 1);
    SampleRule& rule = rules_.emplace_back(entry.sampler ? entry.sampler->rule(history, adjustments_) : kGreedyRule);
    const auto mask = entry.sampler ? entry.sampler->mask(history) : std::span<const uint32_t>();
    rule.first_mask_word = static_cast<int32_t>(masks_.size());
    rule.mask_words = static_cast<int32_t>(mask.size());
    masks_.insert(masks_.end(), mask.begin(), mask.end());
  }
  for (SampleRule& rule : rules_) rule.first_mask_word += static_cast<int32_t>(tail_words() - std::ssize(masks_));
}

int64_t RunInputs::tail_words() const {
  return std::max<int64_t>(std::ssize(pages_), std::ssize(adjustments_) * kWordsOf<LogitAdjustment>) +
         std::ssize(masks_);
}

std::span<const std::byte> RunInputs::pack(const PlanShape& shape) {
  TEMPER_ASSERT(tail_words() <= shape.tail_words);
  const InputLayout layout(shape);
  packed_.resize(layout.tail + tail_words());
  int32_t* words = packed_.data();
  put(words + layout.tokens, tokens_, shape.rows);
  put(words + layout.positions, positions_, shape.rows);
  put(words + layout.slots, slots_, shape.rows, -1);
  put(words + layout.sequences, sequences_, shape.sequences);
  put(words + layout.states, state_.sequences, shape.sequences);
  put(words + layout.own_rows, state_.own_rows, shape.rows, -1);
  put(words + layout.previous_rows, state_.previous_rows, shape.rows);
  put(words + layout.wanted_rows, wanted_rows_, shape.outputs);
  put(words + layout.rules, rules_, shape.outputs, kGreedyRule);
  put(words + layout.tail, adjustments_, std::ssize(adjustments_));
  put(words + layout.tail, pages_, std::ssize(pages_));
  put(words + packed_.size() - masks_.size(), masks_, std::ssize(masks_));
  return std::as_bytes(std::span(packed_));
}

}  // namespace temper
