#pragma once

#include <random>

#include "models/checkpoint.h"

namespace temper {

constexpr int64_t kWidth = 64;
constexpr int64_t kVocabulary = 96;

inline Checkpoint tiny_checkpoint() {
  Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", std::string("llama"));
  checkpoint.metadata.set("llama.block_count", 2);
  checkpoint.metadata.set("llama.context_length", 100000);
  checkpoint.metadata.set("llama.embedding_length", kWidth);
  checkpoint.metadata.set("llama.feed_forward_length", kWidth);
  checkpoint.metadata.set("llama.attention.head_count", 1);
  checkpoint.metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  const auto add = [&](const std::string& name, const Shape& shape) {
    std::vector<float> values(shape.elements());
    for (float& value : values) value = std::normal_distribution<float>(shape.rank() == 1, 0.125F)(random);
    checkpoint.tensors.push_back(make_weight(name + ".weight", shape, values));
  };
  add("token_embd", {kVocabulary, kWidth});
  add("output_norm", {kWidth});
  for (const std::string block : {"blk.0.", "blk.1."}) {
    for (const char* name : {"attn_norm", "ffn_norm"}) add(block + name, {kWidth});
    for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}) {
      add(block + name, {kWidth, kWidth});
    }
  }
  return checkpoint;
}

}  // namespace temper
