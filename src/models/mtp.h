#pragma once

// Multi-token prediction: one more block, which guesses the token after the next.

#include "models/layers.h"

namespace temper {

// Its row for a position is made of that position's token and the model's last hidden state at the one before, which
// is zero for the first. So its keys and values depend on the same tokens as any other layer's, and share their pages.
struct Mtp {
  Embedding embedding;
  RmsNorm token_norm;
  RmsNorm hidden_norm;
  // The two halves of one matrix's columns, so that its two inputs need not lie side by side.
  Dense from_token;
  Dense from_hidden;
  Block block;
  RmsNorm final_norm;
  Dense head;

  // Stores the keys and values of a step's rows, given the model's normalised last hidden state at each.
  void record_cache(const Pass& pass, const Value& hidden) const;
  // The logits of rows that lie past the model's own. The block's hidden state is kept, to stand in for the model's.
  Value record_draft(const Pass& pass, const Value& logits) const;
};

// From the nextn.* tensors of `loader`'s block. What the file leaves out of them is the model's own.
std::shared_ptr<const Mtp> load_mtp(const BlockLoader& loader, const Model& model, Block block);

// Takes the blocks that nextn_predict_layers counts out of `sizes`, and excuses their tensors. Returns whether the
// first is there and was asked for.
bool set_aside_mtp_blocks(Loader& loader, Sizes& sizes);

}  // namespace temper
