#pragma once

// The layers that architectures are composed of. Each loads its own tensors, by their GGUF names.

#include <string_view>

#include "models/loader.h"
#include "models/rotary.h"

namespace temper {

// The hyperparameters that every transformer has.
struct Sizes {
  int layers = 0;
  int width = 0;
  int feed_forward = 0;
  int heads = 0;
  KvShape kv;
  float epsilon = 0;
};

Sizes read_sizes(Loader& loader);

// A model with its embedding, final norm and head, and as yet no blocks.
Model load_ends(Loader& loader, const Sizes& sizes);

struct AttentionOptions {
  bool head_norms = false;  // Each query and key head is RMS-normalised before it is turned.
  int window = 0;           // As in Attention.
  bool gated = false;       // Each query head is followed by gates, whose sigmoids multiply its result.
};

// Loads the layers of block `layer`. Each projection has a bias if the checkpoint holds one.
struct BlockLoader {
  Loader& loader;
  const Sizes& sizes;
  int layer;

  struct Matrix {
    std::string name;  // "attn_q"
    int64_t outputs;
  };

  std::string name(std::string_view own) const;  // "blk.3.ssm_a"
  RmsNorm norm(std::string_view name) const;
  // Matrices that multiply one input, with their adapters.
  Dense dense(std::initializer_list<Matrix> matrices, int64_t inputs) const;
  // Causal grouped-query attention.
  std::shared_ptr<const Mixer> attention(const Rotary& rotary, const AttentionOptions& options = {}) const;
  // down(silu(gate(x)) * up(x))
  std::shared_ptr<const FeedForward> swiglu() const { return swiglu("", sizes.feed_forward); }
  // The same from tensors whose names end in `suffix`, such as ffn_up_shexp. If `gated`, the result is multiplied by
  // the sigmoid of one more output, ffn_gate_inp with that suffix.
  std::shared_ptr<const FeedForward> swiglu(std::string_view suffix, int64_t hidden, bool gated = false) const;
};

}  // namespace temper
