// Nothing here sorts the vocabulary. The filters only need a threshold, which chunk maxima and a histogram narrow down
// to a few logits; and the draw takes logarithms only for the tokens whose noise could still win.

#include "ops/sample.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ranges>

#include "backends/cpu/ops/families.h"

namespace temper::cpu {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

class RowSampler {
 public:
  static int64_t workspace_bytes(int64_t vocabulary) {
    return ceil_div(vocabulary, kLogitChunk) * (3 * kLogitChunk + 1) * int64_t{sizeof(float)};
  }

  RowSampler(const Kernels& kernels, std::span<const float> logits, std::span<const LogitAdjustment> adjustments,
             std::span<const uint32_t> mask, std::byte* workspace)
      : kernels_(kernels),
        vocabulary_(std::ssize(logits)),
        chunks_(ceil_div(vocabulary_, kLogitChunk)),
        logits_(reinterpret_cast<float*>(workspace)),
        weights_(logits_ + chunks_ * kLogitChunk),
        candidates_(weights_ + chunks_ * kLogitChunk),
        maxima_(candidates_ + chunks_ * kLogitChunk) {
    kernels.copy_logits(logits.data(), vocabulary_, logits_);
    for (const LogitAdjustment& adjustment : adjustments) {
      const float logit = adjusted(logits[adjustment.token], adjustment);
      logits_[adjustment.token] = std::isnan(logit) ? kBanned : logit;
    }
    if (!mask.empty()) apply(mask);
    kernels.chunk_maxima(logits_, chunks_, maxima_);
    const float* chunk = logits_ + (std::max_element(maxima_, maxima_ + chunks_) - maxima_) * kLogitChunk;
    best_token_ = static_cast<int32_t>(std::max_element(chunk, chunk + kLogitChunk) - logits_);
    best_ = logits_[best_token_];
  }

  int32_t draw(const SampleRule& rule) const {
    if (!(rule.temperature > 0) || !std::isfinite(best_)) return best_token_;
    const double lowest = threshold(rule);
    const auto score = [&](int32_t token) {
      return double{logits_[token]} / rule.temperature + gumbel_noise(rule.seed, rule.position, token);
    };
    int32_t winner = best_token_;
    double winning = score(winner);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (maxima_[chunk] < lowest) continue;
      // The noise of a uniform u is below -log(1 - u), so only a u this near to 1 can make up the gap.
      const double reach = 1.01 * std::exp(double{maxima_[chunk]} / rule.temperature - winning);
      if (reach < 0x1p-24) continue;
      for (auto token = static_cast<int32_t>(chunk * kLogitChunk); token < (chunk + 1) * kLogitChunk; ++token) {
        if (1 - uniform_noise(rule.seed, rule.position, token) > reach || logits_[token] < lowest) continue;
        if (const double own = score(token); own > winning || (own == winning && token < winner)) {
          winner = token;
          winning = own;
        }
      }
    }
    return winner;
  }

  // For a sampler with no adjustments and no mask. `logprobs` is one longer than `top_tokens`.
  void report(int32_t drawn, std::span<int32_t> top_tokens, float* logprobs) const {
    const auto log_total = static_cast<float>(std::log(kernels_.exponentiate(logits_, chunks_, best_, weights_)));
    const auto logprob = [&](int32_t token) { return logits_[token] - best_ - log_total; };
    logprobs[0] = logprob(drawn);
    if (top_tokens.empty()) return;
    const float least = std::ranges::min(top(std::ssize(top_tokens)));
    auto tokens = std::views::iota(0, static_cast<int32_t>(vocabulary_)) |
                  std::views::filter([&](int32_t token) { return logits_[token] >= least; });
    std::ranges::partial_sort_copy(tokens, top_tokens, [&](int32_t a, int32_t b) {
      return logits_[a] > logits_[b] || (logits_[a] == logits_[b] && a < b);
    });
    std::ranges::transform(top_tokens, logprobs + 1, logprob);
  }

 private:
  void apply(std::span<const uint32_t> mask) {
    for (int32_t first = 0; first < vocabulary_; first += 32) {
      const uint32_t word = first / 32 < std::ssize(mask) ? mask[first / 32] : 0;
      if (word == ~0U) continue;
      for (int32_t token = first; token < first + 32; ++token) {  // Chunks are whole words.
        logits_[token] = has_bit(word, token) ? logits_[token] : kBanned;
      }
    }
  }

  // The lowest logit that the filters keep.
  double threshold(const SampleRule& rule) const {
    double lowest = kBanned;
    if (rule.top_k > 0 && rule.top_k < vocabulary_) {
      const std::span<float> kept = top(rule.top_k);
      lowest = kept.back();
      if (rule.top_p < 1) {
        double total = 0;
        for (const float logit : kept) total += weight(logit);
        lowest = nucleus_edge(kept, rule.top_p * total);
      }
    } else if (rule.top_p < 1) {
      lowest = nucleus_of_all(rule.top_p);
    }
    return rule.min_p > 0 ? std::max(lowest, best_ + std::log(std::min<double>(rule.min_p, 1))) : lowest;
  }

  double weight(float logit) const { return std::exp(double{logit} - best_); }

  // The k largest logits and any that tie with the least of them, which comes last.
  std::span<float> top(int64_t k) const {
    // At least k logits reach the k-th largest of the chunks' maxima.
    float bound = kBanned;
    if (k <= chunks_) {
      std::copy_n(maxima_, chunks_, candidates_);
      std::nth_element(candidates_, candidates_ + k - 1, candidates_ + chunks_, std::greater{});
      bound = candidates_[k - 1];
    }
    float* end = candidates_;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (maxima_[chunk] < bound) continue;
      const float* first = logits_ + chunk * kLogitChunk;
      end = std::copy_if(first, first + kLogitChunk, end, [=](float logit) { return logit >= bound; });
    }
    std::nth_element(candidates_, candidates_ + k - 1, end, std::greater{});
    const float least = candidates_[k - 1];
    return {candidates_, std::remove_if(candidates_ + k, end, [=](float logit) { return logit < least; })};
  }

  // The logit at which the weights, from the largest down, reach `needed`.
  float nucleus_edge(std::span<float> logits, double needed) const {
    std::ranges::sort(logits, std::greater{});
    double reached = 0;
    for (const float logit : logits) {
      reached += weight(logit);
      if (reached >= needed) return logit;
    }
    return logits.back();
  }

  // Sums the weights in buckets by their leading bits, and sorts only the bucket in which the nucleus ends.
  float nucleus_of_all(float top_p) const {
    constexpr int kDroppedBits = 19;
    const auto bucket_of = [](float weight) { return std::bit_cast<uint32_t>(weight) >> kDroppedBits; };
    std::array<double, (0x3F800000U >> kDroppedBits) + 1> masses{};
    double needed = top_p * kernels_.exponentiate(logits_, chunks_, best_, weights_);
    for (int64_t token = 0; token < vocabulary_; ++token) masses[bucket_of(weights_[token])] += weights_[token];

    uint32_t bucket = masses.size() - 1;
    for (; bucket > 0 && masses[bucket] < needed; --bucket) needed -= masses[bucket];
    float* end = candidates_;
    for (int64_t token = 0; token < vocabulary_; ++token) {
      if (bucket_of(weights_[token]) == bucket) *end++ = logits_[token];
    }
    return end == candidates_ ? kBanned : nucleus_edge({candidates_, end}, needed);
  }

  const Kernels& kernels_;
  int64_t vocabulary_;
  int64_t chunks_;
  float* logits_;  // Adjusted, and padded to whole chunks.
  float* weights_;
  float* candidates_;
  float* maxima_;
  int32_t best_token_ = 0;
  float best_ = 0;
};

}  // namespace

void add_sample(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<Sample>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const auto& sample = op.as<Sample>();
    const auto logits = builder.ref<const float>(sample.logits);
    const auto rules = builder.ref<const SampleRule>(sample.rules);
    const auto adjustments = builder.ref<const LogitAdjustment>(sample.adjustments);
    const auto masks = builder.ref<const uint32_t>(sample.masks);
    const auto top_tokens = builder.ref<int32_t>(sample.top_tokens);
    const auto logprobs = builder.ref<float>(sample.logprobs);
    const auto out = builder.ref<int32_t>(sample.out);
    const int64_t vocabulary = sample.logits.columns();
    const auto draw = [=, &kernels = builder.kernels()](int64_t row, std::byte* workspace) {
      const SampleRule& rule = *rules.at(row);
      const std::span own(adjustments.at(rule.first_adjustment), rule.adjustment_count);
      const std::span mask(masks.at(rule.first_mask_word), rule.mask_words);
      const std::span given(logits.at(row * vocabulary), vocabulary);
      const int32_t drawn = *out.at(row) = RowSampler(kernels, given, own, mask, workspace).draw(rule);
      if (rule.logprobs == 0) return;
      RowSampler(kernels, given, {}, {}, workspace)
          .report(drawn, std::span(top_tokens.at(row * kMaxTopTokens), rule.logprobs - 1),
                  logprobs.at(row * (1 + kMaxTopTokens)));
    };
    builder.add_row_stage(sample.logits.rows(), config[0], RowSampler::workspace_bytes(vocabulary), draw);
  });
}

}  // namespace temper::cpu
