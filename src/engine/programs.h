#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/gain_buffer.h"
#include "engine/kv_pool.h"
#include "engine/run_inputs.h"
#include "engine/state_pool.h"

namespace temper {

// The most outputs whose logits are on the device at once.
constexpr int64_t kSliceOutputs = 128;

// Of any run, with its padding.
int64_t most_rows(const Backend& backend, int64_t chunk_rows);

// A model's plans on one device: recorded and compiled on first use, and kept while they are among the latest used.
class Programs {
 public:
  Programs(const Model& model, Backend& backend, Selector& selector, const KvPool& pool, const StatePool& states,
           int64_t chunk_rows);

  // One write and one launch, unless the rows' adapters have changed.
  void run(const PlanShape& shape, RunInputs& inputs);
  void prepare(const PlanShape& shape) { find(shape); }
  // Of the last run. Each waits for it.
  void read_tokens(std::span<Token> tokens);
  void report_logprobs(std::span<const RunInputs::Output> outputs);  // To the samplers that want them.
  void read_logits(int64_t output, std::span<float> logits);

  // The arithmetic of a run that fills `shape`, and the weights and cache that it must read.
  Cost cost(const PlanShape& shape) const;

 private:
  struct Compiled {
    PlanShape shape;
    std::shared_ptr<Buffer> inputs;
    std::unique_ptr<Program> program;
  };

  const Compiled& find(const PlanShape& shape);
  std::shared_ptr<Buffer> allocate_inputs(const PlanShape& shape) const;
  Plan record(const PlanShape& shape, const std::shared_ptr<Buffer>& inputs) const;

  const Model& model_;
  Backend& backend_;
  Selector& selector_;
  const KvPool& pool_;
  const StatePool& states_;
  std::shared_ptr<Buffer> hidden_;  // F32 [outputs, width]: from a body plan to a head plan.
  std::shared_ptr<Buffer> logits_;  // F32 [kSliceOutputs, vocabulary]
  std::shared_ptr<Buffer> tokens_;  // I32 [kSliceOutputs]
  std::shared_ptr<Buffer> top_tokens_;
  std::shared_ptr<Buffer> logprobs_;
  GainBuffer row_gains_;
  GainBuffer output_gains_;
  std::vector<Compiled> compiled_;  // The latest used first.
};

}  // namespace temper
