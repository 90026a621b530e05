#pragma once

#include <memory>
#include <span>
#include <vector>

#include "dispatch/backend.h"
#include "engine/run_inputs.h"
#include "models/model.h"

namespace temper {

// The memory of a recurrent model's states: addresses for every slot, backed as slots are first used. A slot has a part
// in each recurrent layer and, for an MTP block, the model's hidden states at the positions that it can go back to.
class StatePool {
 public:
  // `most_rows` bounds a run's. For a model that is not recurrent it holds nothing and does nothing.
  StatePool(const Model& model, Backend& backend, const PageAllocator& allocator, int64_t most_rows);

  // Advances the states of as many of the pieces as can be one run, which is at least one, and returns how many.
  // Throws OutOfMemory.
  size_t advance(std::span<const Piece> pieces, StateInputs& inputs);
  // Adds a row of the MTP block to `inputs`. It goes on from the sequence, or else from the last draft in that `lane`.
  void add_draft(const Sequence& sequence, int32_t lane, bool is_first, StateInputs& inputs) const;

  // Fills in what does not change from run to run.
  void bind(Plan& plan, PassState& state) const;

 private:
  struct Layer {
    std::shared_ptr<Buffer> buffer;  // Null if it is not recurrent.
    int64_t slot_floats;
  };

  void commit(int64_t slots);
  int32_t hidden_row(int64_t slot, int64_t cell) const;
  int32_t last_hidden_row(const RecurrentState& state) const;

  const PageAllocator& allocator_;
  int64_t width_;
  int64_t most_rows_;
  int64_t committed_slots_ = 0;
  std::vector<Layer> layers_;
  // F32 [rows, width]: those that only their own run needs, a row of zeros, and then each slot's ring. Null without
  // MTP.
  std::shared_ptr<Buffer> hidden_;
};

}  // namespace temper
