#pragma once

// Finds the line, weight = scale * level + offset, that brings a run of weights closest to a set of levels.
//
// The error is jagged in the scale, so descent alone stops early. Instead many lines are tried, one in each lane of a
// vector: a pass over the weights rounds them under four lines at once and gathers three sums, with no work across
// lanes. Those sums give both the error of each line and the least-squares line for the levels that it picked.

#include <algorithm>
#include <cstring>
#include <limits>

#include "quant/encoder/levels.h"

namespace temper::quant {

struct Line {
  float scale = 0;
  float offset = 0;
  float error = std::numeric_limits<float>::infinity();  // Squared, less a constant of the run.
};

// The signed value of the greatest magnitude; of equals, the first.
inline float peak_of(const float* values, int count) {
  return *std::max_element(values, values + count, [](float a, float b) { return std::abs(a) < std::abs(b); });
}

template <class Format>
class Run {
 public:
  using Levels = typename RangesOf<Format>::CodeLevels;
  static constexpr int kLength = Format::kScaleSpan;

  Run() = default;
  explicit Run(const float* weights) {
    if constexpr (Format::kHasOffset) {
      for (int i = 0; i < kLength; ++i) mean_ += weights[i] / kLength;
    }
    for (int i = 0; i < kLength; ++i) centred_[i] = weights[i] - mean_;
  }

  // The best line with any scale, and with any offset up to `max_offset`.
  Line fit(float max_offset) const {
    Line best;
    if constexpr (Format::kHasOffset) {
      const auto [low, high] = std::ranges::minmax(centred_);
      const float bottom = std::min(low + mean_, max_offset);
      // The lowest and the highest weight each land this many steps beyond the outermost level.
      const Lanes below = {-0.3F, 0.0F, 0.3F, 0.6F};
      for (const float above : {-0.3F, 0.0F, 0.3F, 0.6F}) {
        const Lanes scale = (high + mean_ - bottom) / (Levels::kHigh + above + below);
        refit(scale, bottom + below * scale, max_offset, best);
      }
      refit(best.scale * Lanes{1.0F, 0.98F, 1.02F, 1.0F}, best.offset + best.scale * Lanes{0, 0.1F, -0.1F, 0.1F},
            max_offset, best);
    } else {
      // The peak lands near one end of the levels or the other: a scale may be negative.
      const float peak = peak_of(centred_.data(), kLength);
      const Lanes fine = Lanes{0.0F, 0.25F, 0.5F, 0.75F} * Levels::kEdgeStep;
      for (const float beyond : {-2.0F, -1.0F, 0.0F}) {
        refit(peak / (Levels::kLow - beyond * Levels::kEdgeStep - fine), splat(0), 0, best);
      }
      refit(peak / (Levels::kHigh - 0.25F * Levels::kEdgeStep + fine), splat(0), 0, best);
    }
    return best;
  }

  // The errors of four lines just as they are.
  Lanes errors(Lanes scale, Lanes offset) const { return error(sum_levels(scale, offset), scale, offset); }

  void write_codes(float scale, float offset, uint8_t* codes) const {
    const Lanes inverse = invert(splat(scale));
    for (int first = 0; first < kLength; first += kLanes) {
      Lanes weights;
      std::memcpy(&weights, &centred_[first], sizeof weights);
      const Lanes levels = Levels::nearest((weights - (offset - mean_)) * inverse);
      for (int lane = 0; lane < kLanes; ++lane) codes[first + lane] = Levels::code(levels[lane]);
    }
  }

 private:
  struct Sums {
    Lanes levels{};
    Lanes squares{};
    Lanes products{};  // Of level and centred weight.
  };

  static Lanes invert(Lanes value) { return value != 0 ? 1 / value : splat(0); }

  Sums sum_levels(Lanes scale, Lanes offset) const {
    const Lanes inverse = invert(scale);
    const Lanes shift = offset - mean_;
    Sums sums;
    for (const float weight : centred_) {
      const Lanes level = Levels::nearest((Format::kHasOffset ? weight - shift : splat(weight)) * inverse);
      if constexpr (Format::kHasOffset) sums.levels += level;
      sums.squares += level * level;
      sums.products += level * weight;
    }
    return sums;
  }

  // The error splits into the part about the mean and the part of the mean, which keeps its terms small.
  Lanes error(const Sums& sums, Lanes scale, Lanes offset) const {
    const Lanes bias = scale * sums.levels / kCount + (offset - mean_);
    return scale * (scale * spread(sums) - 2 * sums.products) + kCount * bias * bias;
  }

  static Lanes spread(const Sums& sums) { return sums.squares - sums.levels * sums.levels / kCount; }

  // Rounds under four lines, fits a line to each result, and keeps the best.
  void refit(Lanes trial_scale, Lanes trial_offset, float max_offset, Line& best) const {
    const Sums sums = sum_levels(trial_scale, trial_offset);
    Lanes scale = sums.products * invert(spread(sums));
    Lanes offset = mean_ - scale * sums.levels / kCount;
    if constexpr (Format::kHasOffset) {
      const auto capped = offset > max_offset;
      scale = capped ? (sums.products + (mean_ - max_offset) * sums.levels) * invert(sums.squares) : scale;
      offset = capped ? splat(max_offset) : offset;
    }
    const Lanes errors = error(sums, scale, offset);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (errors[lane] < best.error) best = {scale[lane], offset[lane], errors[lane]};
    }
  }

  static constexpr float kCount = kLength;

  std::array<float, kLength> centred_;
  float mean_ = 0;  // Zero in a format with no offset.
};

}  // namespace temper::quant
