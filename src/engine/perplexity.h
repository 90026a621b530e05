#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/engine.h"

namespace temper {

// A text cut as llama.cpp cuts it: into chunks that are run apart, with only the second half of each scored.
struct ChunkedText {
  std::vector<Token> tokens;  // [chunks, chunk_length]
  int64_t chunk_length = 0;

  int64_t chunks() const { return std::ssize(tokens) / chunk_length; }
  int64_t first_scored() const { return chunk_length / 2 + 1; }
  int64_t scored_per_chunk() const { return chunk_length - first_scored(); }
};

// Drops the remainder, and any chunks past `max_chunks` if that is positive. `bos` replaces each chunk's first token.
ChunkedText cut_into_chunks(std::vector<Token> tokens, int64_t chunk_length, int64_t max_chunks,
                            std::optional<Token> bos);

// Calls `score` for each scored token of one chunk, in order, with the log probabilities that the model gave there.
void score_chunk(Engine& engine, const ChunkedText& text, int64_t chunk,
                 const std::function<void(Token actual, std::span<const float> log_probabilities)>& score);

void log_softmax(std::span<const float> logits, std::span<float> out);

// The sum of p log(p / q), from log p and log q.
double kl_divergence(std::span<const float> log_p, std::span<const float> log_q);

class Statistic {
 public:
  void add(double value) { values_.push_back(value); }
  double mean() const;
  double standard_error() const;
  double quantile(double fraction) const;

 private:
  std::vector<double> values_;
};

}  // namespace temper
