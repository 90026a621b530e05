#pragma once

// A step, and how it is cut into runs of one plan each. Nothing here touches a device.

#include <cstdint>
#include <span>
#include <vector>

#include "engine/sampler.h"
#include "engine/sequence.h"
#include "ops/op.h"

namespace temper {

constexpr int kMaxSequenceDecodeRows = 16;  // Of one sequence in one step.
constexpr int kMaxRunDecodeRows = 64;

// Throws, in the words that clients look for, if a prompt of this many tokens cannot fit.
void require_prompt_fits(int64_t prompt_tokens, int64_t context);

// One sequence's part of a step.
struct StepEntry {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens;  // To follow those that it has.
  RowKind kind = RowKind::Decode;
  int64_t outputs = 1;               // How many of the last rows yield logits and a token.
  const Sampler* sampler = nullptr;  // None takes the likeliest token.
  // Decode rows make a recurrent sequence's earlier rows permanent. With this, its last kLogRows can still be dropped.
  bool tentative = false;
};

// One sequence's part of a call to the MTP block.
struct DraftEntry {
  Sequence* sequence = nullptr;
  Token token = 0;    // The next after those that it has.
  int64_t count = 0;  // Of the tokens to guess after that.
  const Sampler* sampler = nullptr;
};

// The rows of one entry that are in one run.
struct Piece {
  const StepEntry* entry;
  int64_t first_position;
  int64_t rows;
  int64_t outputs;       // How many of the last rows are wanted.
  int64_t first_output;  // Their place among the step's outputs, which are in order of entry.
};

// Yields a step's runs: decode rows first, since someone is waiting for them, then prompt rows in chunks. A sequence's
// decode rows stay together. The entries' tokens must already have been appended to their sequences.
class RunSplitter {
 public:
  RunSplitter(std::span<const StepEntry> entries, int64_t chunk_rows) : entries_(entries), chunk_rows_(chunk_rows) {}

  // Replaces `pieces` with the next run's. Returns false when none is left.
  bool next(std::vector<Piece>& pieces);

 private:
  void fill(std::vector<Piece>& pieces);

  std::span<const StepEntry> entries_;
  int64_t chunk_rows_;
  RowKind kind_ = RowKind::Decode;
  size_t entry_ = 0;
  int64_t rows_done_ = 0;       // Of that entry.
  int64_t outputs_before_ = 0;  // Of all the entries before it.
};

}  // namespace temper
