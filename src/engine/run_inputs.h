#pragma once

// What a run sends to the device, and how that is packed into one buffer.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/step.h"
#include "ops/attention.h"

namespace temper {

// A run with few outputs is one plan. With more, a body plan leaves their hidden states on the device, and a head plan
// turns those into logits a slice at a time. A draft plan is the MTP block alone, and every row is an output.
enum class Stage { Whole, Body, Head, Draft };

// All that a plan depends on. Each figure is a capacity, rounded up so that few plans serve many runs.
struct PlanShape {
  Stage stage = Stage::Whole;
  RowKind kind = RowKind::Decode;
  int64_t rows = 0;
  int64_t sequences = 0;
  int64_t sequence_rows = 0;
  int64_t kv_length = 0;
  int64_t outputs = 0;
  bool every_row = false;  // The outputs are the rows, so none need be picked out.
  bool adapted = false;    // Some row uses an adapter.
  int64_t tail_words = 0;  // Room for page tables, logit adjustments and token masks.

  bool operator==(const PlanShape&) const = default;
};

// Where each input starts, in 32-bit words. Page tables, adjustments and masks vary most in length, so they come last,
// back to back: the plan binds each to the whole tail, and only its used part is ever sent.
struct InputLayout {
  explicit InputLayout(const PlanShape& shape);

  int64_t tokens, positions, slots, sequences, states, own_rows, previous_rows, wanted_rows, rules, tail, total;
};

// As in PassState.
struct StateInputs {
  std::vector<StateSpan> sequences;
  std::vector<int32_t> own_rows;
  std::vector<int32_t> previous_rows;

  void clear();
};

// Its vectors are reused from run to run, so that a step allocates nothing once they have grown.
class RunInputs {
 public:
  struct Output {
    const StepEntry* entry;
    int64_t position;  // Of its row, in its sequence.
    int64_t index;     // Among the step's outputs.
  };

  // Takes a run's rows, and wants those that are outputs.
  void set_rows(std::span<const Piece> pieces);
  // Drops the rows, and wants `count` hidden states of a body plan from `first` on.
  void set_slice(int64_t first, int64_t count);
  // Adds the rules that draw these outputs' tokens.
  void set_rules(std::span<const Output> outputs);

  StateInputs& state() { return state_; }  // Filled apart from the rows, by a StatePool.

  int64_t rows() const { return std::ssize(tokens_); }
  std::span<const SequenceSpan> sequences() const { return sequences_; }
  std::span<const Output> outputs() const { return outputs_; }
  std::span<const AdapterScales* const> row_adapters() const { return row_adapters_; }
  std::span<const AdapterScales* const> wanted_adapters() const { return wanted_adapters_; }
  int64_t tail_words() const;

  // The used part of the input buffer, padded to `shape`.
  std::span<const std::byte> pack(const PlanShape& shape);

 private:
  void clear_inputs();

  std::vector<Token> tokens_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> slots_;
  std::vector<SequenceSpan> sequences_;
  StateInputs state_;
  std::vector<int32_t> pages_;
  std::vector<int32_t> wanted_rows_;
  std::vector<SampleRule> rules_;
  std::vector<LogitAdjustment> adjustments_;
  std::vector<uint32_t> masks_;
  std::vector<Output> outputs_;
  std::vector<const AdapterScales*> row_adapters_;
  std::vector<const AdapterScales*> wanted_adapters_;
  std::vector<int32_t> packed_;
};

template <class Record>
constexpr int64_t kWordsOf = sizeof(Record) / 4;

}  // namespace temper
