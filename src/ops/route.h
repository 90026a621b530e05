#pragma once

#include <span>
#include <vector>

#include "ops/op.h"

namespace temper {

constexpr int kMaxExperts = 1024;
constexpr int kMaxUsedExperts = 32;
constexpr int kMaxExpertGroups = 32;

enum class Gating { Softmax, Sigmoid };

// What a group of experts is ranked by.
enum class GroupRank {
  Best,     // Its highest key, as in DeepSeek V2.
  BestTwo,  // The sum of its two highest, as in V3.
};

// How a row's logits become its choice of experts:
//   score = gating(logits), and key = score + bias;
//   the experts form `groups` equal runs, of which only the `used_groups` highest are eligible;
//   the `used` eligible experts with the highest keys are picked, the highest first;
//   a pick's weight is its score, over the sum of the picks' scores + 1e-20 if `normalize`, times `scale`.
// Ties go to the lowest index, and NaN ranks as minus infinity: whatever a row holds, it picks distinct experts.
struct RoutingRule {
  int used = 0;
  Gating gating = Gating::Softmax;
  int groups = 1;
  int used_groups = 1;
  GroupRank group_rank = GroupRank::Best;
  bool normalize = false;
  float scale = 1;

  struct Pick {
    int expert;
    double weight;
  };

  void validate(int64_t experts) const;
  std::vector<Pick> pick(std::span<const double> logits, std::span<const double> bias) const;  // `bias` may be empty.
};

// Picks each row's experts from the logits x router^T. A rounding there could change a pick, so no back end narrows
// either factor: the product is in f32 throughout.
struct Route {
  TEMPER_OPERATOR("route");

  Value x;       // F32 [rows, width], the width a multiple of 4.
  Value router;  // F32 [experts, width], constant.
  Value bias;    // F32 [experts], optional.
  RoutingRule rule;
  Value picks;  // I32 [rows, used]: written, like `out`.
  Value out;    // F32 [rows, used]: their weights.

  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return {x.rows(), rule.used}; }
};

}  // namespace temper
