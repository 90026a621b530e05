#pragma once

// A decoder-only model, which records itself into a plan. It knows nothing of devices or weight formats.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "models/dense.h"
#include "ops/attention.h"
#include "ops/plan.h"

namespace temper {

// What a recurrent model carries from step to step. Absent for other models.
struct PassState {
  Value sequences;           // I32 [sequences, 7]: a StateSpan each.
  std::vector<Value> slots;  // F32 [slots, Mixer::state_floats()] for each layer; absent where that is 0.
  // For an MTP block: hidden states, and for each row where its own goes and where that of the position before is.
  Value hidden;         // F32 [entries, width]
  Value own_rows;       // I32 [rows]
  Value previous_rows;  // I32 [rows]
};

// One forward pass over a ragged batch: the plan being recorded, and the data that changes from step to step.
struct Pass {
  Plan& plan;
  Value tokens;     // I32 [rows]
  Value positions;  // I32 [rows]
  Value slots;      // I32 [rows]: where each row's key and value go.
  RaggedBatch batch;
  std::span<const KvCache> caches;  // One for each of Model::mixers().
  Value wanted_rows;                // I32 [outputs]: the rows whose logits are wanted. Absent for all of them.
  Value gains;                      // Of each row's adapters: see models/dense.h.
  Value output_gains;               // The same for the wanted rows.
  PassState state;
};

// What a layer keeps of each position. A recurrent one has no heads.
struct KvShape {
  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool latent = false;  // The values are the first elements of the keys, and take no room of their own.
};

struct RmsNorm {
  Weight gain;
  float epsilon = 0;

  Value operator()(Plan& plan, const Value& x, const Value& out = {}) const;
};

// The half of a block that looks at other positions. Returns residual + f(x).
class Mixer {
 public:
  virtual ~Mixer() = default;
  virtual KvShape kv_shape() const = 0;
  virtual Value record(const Pass& pass, const KvCache& cache, const Value& x, const Value& residual) const = 0;

  virtual int64_t state_floats() const { return 0; }  // What it keeps of a whole sequence.
  // Only what later rows will need of these.
  virtual void record_cache(const Pass& pass, const KvCache& cache, const Value& x) const {
    record(pass, cache, x, {});
  }
};

// The half that treats each row alone. Returns residual + f(x).
class FeedForward {
 public:
  virtual ~FeedForward() = default;
  virtual Value record(Plan& plan, const Value& x, const Value& residual, const Value& gains) const = 0;
};

struct Block {
  RmsNorm mixer_norm;
  std::shared_ptr<const Mixer> mixer;
  RmsNorm feed_forward_norm;
  std::shared_ptr<const FeedForward> feed_forward;

  // Its two halves, each with its norm and its residual.
  Value mix(const Pass& pass, const KvCache& cache, const Value& x) const;
  Value feed(Plan& plan, const Value& x, const Value& gains) const;
};

// One column of a step's gains: a row's scale for this adapter, times this gain.
struct GainColumn {
  int adapter = 0;
  float gain = 0;

  bool operator==(const GainColumn&) const = default;
};

struct Mtp;

struct Model {
  Embedding embedding;
  std::vector<Block> blocks;
  RmsNorm final_norm;
  Dense head;                      // [vocabulary, width]; the embedding's table where the two are tied.
  std::shared_ptr<const Mtp> mtp;  // Null unless it was asked for. Every step then fills its cache too.
  int64_t trained_context = 0;
  int64_t weight_bytes = 0;
  int64_t adapter_count = 0;
  std::vector<GainColumn> gain_columns;

  int64_t vocabulary() const { return embedding.table->shape[0]; }
  int64_t width() const { return embedding.table->shape[1]; }
  std::vector<const Mixer*> mixers() const;  // The blocks', and then the MTP block's.
  bool is_recurrent() const;                 // A sequence has a state, besides its keys and values.

  // The normalised last hidden state of each wanted row, F32 [outputs, width]. An absent `out` becomes scratch.
  Value record_body(const Pass& pass, const Value& out = {}) const;
  // Their logits, F32 [outputs, vocabulary].
  Value record_head(Plan& plan, const Value& hidden, const Value& gains, const Value& out = {}) const;
};

}  // namespace temper
