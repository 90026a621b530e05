#include "engine/perplexity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace temper {

ChunkedText cut_into_chunks(std::vector<Token> tokens, int64_t chunk_length, int64_t max_chunks,
                            std::optional<Token> bos) {
  int64_t chunks = std::ssize(tokens) / chunk_length;
  require(chunks > 0, "the text has {} tokens, fewer than one chunk of {}; lower -c", tokens.size(), chunk_length);
  if (max_chunks > 0) chunks = std::min(chunks, max_chunks);
  tokens.resize(chunks * chunk_length);
  for (int64_t chunk = 0; bos && chunk < chunks; ++chunk) tokens[chunk * chunk_length] = *bos;
  return {std::move(tokens), chunk_length};
}

void score_chunk(Engine& engine, const ChunkedText& text, int64_t chunk,
                 const std::function<void(Token, std::span<const float>)>& score) {
  const std::span<const Token> tokens = std::span(text.tokens).subspan(chunk * text.chunk_length, text.chunk_length);
  Sequence sequence = engine.new_sequence();
  std::vector<float> log_probabilities(engine.model().vocabulary());
  // The last row predicts nothing. It is fed so that its token is checked, and the run has a round number of rows.
  engine.step({&sequence, tokens, RowKind::Prompt, text.scored_per_chunk() + 1},
              [&](int64_t output, std::span<const float> logits) {
                if (output == text.scored_per_chunk()) return;
                log_softmax(logits, log_probabilities);
                score(tokens[text.first_scored() + output], log_probabilities);
              });
}

void log_softmax(std::span<const float> logits, std::span<float> out) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  require(std::isfinite(sum), "the model's logits are not finite");
  const auto log_sum = static_cast<float>(std::log(sum));
  std::ranges::transform(logits, out.begin(), [&](float logit) { return logit - largest - log_sum; });
}

double kl_divergence(std::span<const float> log_p, std::span<const float> log_q) {
  double sum = 0;
  for (size_t i = 0; i < log_p.size(); ++i) sum += static_cast<double>(std::exp(log_p[i])) * (log_p[i] - log_q[i]);
  return std::max(sum, 0.0);
}

double Statistic::mean() const {
  return std::accumulate(values_.begin(), values_.end(), 0.0) / static_cast<double>(values_.size());
}

double Statistic::standard_error() const {
  const double centre = mean();
  const auto count = static_cast<double>(values_.size());
  double squares = 0;
  for (const double value : values_) squares += (value - centre) * (value - centre);
  return count > 1 ? std::sqrt(squares / count / (count - 1)) : 0;
}

double Statistic::quantile(double fraction) const {
  std::vector<double> values = values_;
  const auto rank = values.begin() + std::lround(fraction * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, rank);
  return *rank;
}

}  // namespace temper
