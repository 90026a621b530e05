#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/programs.h"

namespace temper {

constexpr int64_t kMaxContext = int64_t{1} << 30;  // Cache slots are 32-bit.
constexpr int64_t kMaxChunkRows = int64_t{1} << 16;

struct EngineOptions {
  int64_t context = 0;                     // Tokens in the KV pool, which all sequences share.
  int64_t chunk_rows = 0;                  // Prompt rows in one run.
  int64_t max_chunk_rows = kMaxChunkRows;  // Bounds that, whether it is given or the default.
  KvTypes kv_types;
  AdapterScales adapters;  // What a new sequence starts with.
  int64_t states = 1;      // Sequences of a recurrent model that may hold tokens at once.
};

// Is given the logits of the step's output number `output`, which are valid until it returns.
using LogitsReader = std::function<void(int64_t output, std::span<const float> logits)>;

// One model on one device, with its KV pool. Prefill, decode and verification are all the one step. The model, back
// end and selector must outlive it, and it must outlive its sequences.
class Engine {
 public:
  // `options` has no zeros: see PlacedModel::fit. Packs the weights, and throws if the device lacks a kernel.
  Engine(const Model& model, Backend& backend, Selector& selector, const EngineOptions& options);

  const Model& model() const { return model_; }
  const EngineOptions& options() const { return options_; }
  PageAllocator& pages() { return pages_; }
  Sequence new_sequence() { return Sequence(pages_, options_.adapters); }

  // Appends each entry's tokens to its sequence, which no other entry may name, and returns the token drawn for each
  // output, in order of entry. They are valid until the next step. If it throws, the sequences are as they were,
  // except that recurrent ones are empty.
  // A step with no outputs may return before the device has finished.
  // `meanwhile` is called once, when the device has been given its first work; it must leave the entries alone.
  std::span<const Token> step(std::span<const StepEntry> entries, const LogitsReader& read_logits = {},
                              std::function<void()> meanwhile = {});
  std::span<const Token> step(const StepEntry& entry, const LogitsReader& read_logits = {}) {
    return step({&entry, 1}, read_logits);
  }

  // Throws for a token or an adapter that the model lacks.
  void require_known(std::span<const Token> tokens, const AdapterScales& adapters) const;

  // Has the model's MTP block guess each entry's tokens, one after another, and returns them in order of entry. They
  // are valid until the next call or step. It borrows pages for `count` more tokens, and leaves the sequences as they
  // were.
  std::span<const Token> draft(std::span<const DraftEntry> entries, const LogitsReader& read_logits = {});

  // The least work of a run that brings each of `sequences` to `kv_length` positions with `rows` new ones, and draws
  // one token for each.
  Cost cost(RowKind kind, int64_t sequences, int64_t rows, int64_t kv_length) const;

 private:
  void validate(std::span<const StepEntry> entries) const;
  void require_pages(int64_t count) const;
  void draft_together(std::span<const DraftEntry> entries, int64_t first_output, const LogitsReader& read_logits);
  void run(std::span<const Piece> pieces, const LogitsReader& read_logits, bool drafts = false);
  PlanShape shape_of_inputs(RowKind kind) const;
  void collect(std::span<const RunInputs::Output> outputs, const LogitsReader& read_logits);

  const Model& model_;
  Backend& backend_;
  EngineOptions options_;
  PageAllocator pages_;
  KvPool pool_;
  StatePool states_;
  Programs programs_;
  std::function<void()> meanwhile_;

  // Kept between steps for their capacity.
  std::vector<Piece> pieces_;
  RunInputs inputs_;
  std::vector<Token> drawn_;
  std::vector<float> logits_;
};

}  // namespace temper
