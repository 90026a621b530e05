#pragma once

// GGUF stacks a layer's experts in one tensor of [experts, outputs, inputs], where a folder has a tensor for each.
// Copying those together would hold the model twice, so a checkpoint lists them as the stack's pieces: expert 7 of
// "blk.0.ffn_up_exps.weight" is "blk.0.ffn_up_exps.weight.7", of shape [1, outputs, inputs].

#include <string>
#include <string_view>
#include <vector>

#include "models/checkpoint.h"

namespace temper {

std::string piece_name(std::string_view stack, int64_t index);

// The pieces of stack `name`, as views of a tensor that holds `parts` such matrices for each expert, one above another.
std::vector<Weight> slice_experts(const HostTensor& tensor, std::string_view name, int64_t part, int64_t parts);

// A folder's tensor as pieces, which are views of it. Empty if it is not of routed experts. It may be one expert's
// matrix, or those of a whole layer: experts.down_proj, or experts.gate_up_proj with each gate above its up.
std::vector<Weight> expert_pieces(const Weight& tensor);

// A tensor as a GGUF file would hold it: the bytes of its pieces, one after another.
struct Stack {
  std::string name;
  Shape shape;
  std::vector<Weight> pieces;
};

// Throws if a stack lacks a piece, or its pieces differ in type or shape.
std::vector<Stack> stacks_of(const Checkpoint& checkpoint);

}  // namespace temper
