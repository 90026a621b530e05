#pragma once

#include <random>

#include "models/checkpoint.h"

namespace temper {

constexpr int64_t kWidth = 64;
constexpr int64_t kVocabulary = 96;

// Adds weights to a checkpoint: vectors near 1, and matrices near 0.
class RandomTensors {
 public:
  explicit RandomTensors(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  void operator()(const std::string& name, const Shape& shape) {
    std::vector<float> values(shape.elements());
    for (float& value : values) value = std::normal_distribution<float>(shape.rank() == 1, 0.125F)(random_);
    checkpoint_.tensors.push_back(make_weight(name + ".weight", shape, values));
  }

 private:
  Checkpoint& checkpoint_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): a test must repeat.
};

inline Checkpoint tiny_checkpoint() {
  Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", std::string("llama"));
  checkpoint.metadata.set("llama.block_count", 2);
  checkpoint.metadata.set("llama.context_length", 100000);
  checkpoint.metadata.set("llama.embedding_length", kWidth);
  checkpoint.metadata.set("llama.feed_forward_length", kWidth);
  checkpoint.metadata.set("llama.attention.head_count", 1);
  checkpoint.metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5F);
  RandomTensors add(checkpoint);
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

// A qwen35 model: a gated delta net, gated attention, and an MTP block.
inline Checkpoint tiny_hybrid_checkpoint() {
  Checkpoint checkpoint;
  checkpoint.metadata.set("general.architecture", std::string("qwen35"));
  checkpoint.metadata.set("qwen35.attention.layer_norm_rms_epsilon", 1e-5F);
  const std::pair<std::string, int64_t> sizes[] = {
      {"block_count", 3},           {"nextn_predict_layers", 1},     {"context_length", 100000},
      {"embedding_length", kWidth}, {"feed_forward_length", kWidth}, {"attention.head_count", 1},
      {"ssm.conv_kernel", 4},       {"ssm.state_size", 16},          {"ssm.group_count", 2},
      {"ssm.time_step_rank", 4},    {"ssm.inner_size", kWidth}};
  for (const auto& [key, size] : sizes) checkpoint.metadata.set("qwen35." + key, size);
  RandomTensors add(checkpoint);
  add("token_embd", {kVocabulary, kWidth});
  add("output_norm", {kWidth});
  for (const std::string block : {"blk.0.", "blk.1.", "blk.2."}) {
    for (const char* name : {"attn_norm", "post_attention_norm"}) add(block + name, {kWidth});
    for (const char* name : {"ffn_gate", "ffn_up", "ffn_down"}) add(block + name, {kWidth, kWidth});
    if (block == "blk.0.") continue;
    add(block + "attn_q", {2 * kWidth, kWidth});
    for (const char* name : {"attn_k", "attn_v", "attn_output"}) add(block + name, {kWidth, kWidth});
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(block + name, {kWidth});
  }
  add("blk.0.attn_qkv", {2 * kWidth, kWidth});
  add("blk.0.ssm_conv1d", {2 * kWidth, 4});
  add("blk.0.ssm_norm", {16});
  for (const char* name : {"blk.0.attn_gate", "blk.0.ssm_out"}) add(name, {kWidth, kWidth});
  for (const char* name : {"blk.0.ssm_beta", "blk.0.ssm_alpha"}) add(name, {4, kWidth});
  for (const char* name : {"blk.0.ssm_a", "blk.0.ssm_dt.bias"}) {
    checkpoint.tensors.push_back(make_weight(name, {4}, std::vector{-1.0F, -0.1F, -0.01F, -0.001F}));
  }
  add("blk.2.nextn.eh_proj", {kWidth, 2 * kWidth});
  for (const char* name : {"blk.2.nextn.enorm", "blk.2.nextn.hnorm"}) add(name, {kWidth});
  return checkpoint;
}

}  // namespace temper
