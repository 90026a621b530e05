#include "models/experts.h"

#include "models/stacks.h"
#include "ops/experts.h"

namespace temper {
namespace {

// The values of expert_gating_func.
constexpr int kSoftmaxGating = 1;
constexpr int kSigmoidGating = 2;

ExpertMatrices in_plan(Plan& plan, const std::vector<Weight>& slabs) {
  ExpertMatrices matrices;
  for (const Weight& slab : slabs) matrices.slabs.push_back(plan.weight(slab));
  return matrices;
}

class MixtureOfExperts final : public FeedForward {
 public:
  MixtureOfExperts(const BlockLoader& block, const ExpertSizes& sizes) : rule_(sizes.rule) {
    Loader& loader = block.loader;
    const int width = block.sizes.width;
    router_ = loader.floats(block.name("ffn_gate_inp.weight"), {sizes.count, width});
    bias_ = loader.optional_vector(block.name("exp_probs_b.bias"), sizes.count);
    if (const std::string both = block.name("ffn_gate_up_exps.weight"); loader.has_tensor(both)) {
      const Weight& stack = loader.take(both, {sizes.count, int64_t{2} * sizes.hidden, width});
      gate_ = slice_experts(*stack, block.name("ffn_gate_exps.weight"), 0, 2);
      up_ = slice_experts(*stack, block.name("ffn_up_exps.weight"), 1, 2);
    } else {
      gate_ = loader.slabs(block.name("ffn_gate_exps.weight"), {sizes.count, sizes.hidden, width});
      up_ = loader.slabs(block.name("ffn_up_exps.weight"), {sizes.count, sizes.hidden, width});
    }
    down_ = loader.slabs(block.name("ffn_down_exps.weight"), {sizes.count, width, sizes.hidden});
    if (const std::string shared = block.name("ffn_gate_shexp.weight");
        sizes.gated_shared || loader.has_tensor(shared)) {
      shared_ = block.swiglu("_shexp", loader.rows_of(shared), sizes.gated_shared);
    }
  }

  Value record(Plan& plan, const Value& x, const Value& residual, const Value& gains) const override {
    const Value picks = plan.scratch(DType::I32, {x.rows(), rule_.used});
    const Value weights = plan.add(
        Route{.x = x, .router = plan.weight(router_), .bias = plan.weight(bias_), .rule = rule_, .picks = picks});
    const Value start = shared_ ? shared_->record(plan, x, residual, gains) : residual;
    const Value hidden =
        plan.add(ExpertsUp{.x = x, .picks = picks, .gate = in_plan(plan, gate_), .up = in_plan(plan, up_)});
    return plan.add(
        ExpertsDown{.x = hidden, .picks = picks, .weights = weights, .down = in_plan(plan, down_), .residual = start});
  }

 private:
  RoutingRule rule_;
  Weight router_;
  Weight bias_;
  std::vector<Weight> gate_;
  std::vector<Weight> up_;
  std::vector<Weight> down_;
  std::shared_ptr<const FeedForward> shared_;
};

}  // namespace

ExpertSizes read_expert_sizes(Loader& loader, const RoutingRule& defaults) {
  // Files write 0 for what is not set.
  const auto size_or = [&](std::string_view key, int fallback) {
    return loader.is_set(key) ? loader.size(key) : fallback;
  };
  ExpertSizes sizes{
      .count = loader.size("expert_count"), .hidden = loader.size("expert_feed_forward_length"), .rule = defaults};
  RoutingRule& rule = sizes.rule;
  rule.used = loader.size("expert_used_count");
  if (const int gating = size_or("expert_gating_func", 0); gating != 0) {
    require(gating == kSoftmaxGating || gating == kSigmoidGating,
            "expert_gating_func is {}; these are supported: 1 (softmax), 2 (sigmoid)", gating);
    rule.gating = gating == kSoftmaxGating ? Gating::Softmax : Gating::Sigmoid;
  }
  rule.groups = size_or("expert_group_count", defaults.groups);
  rule.used_groups = size_or("expert_group_used_count", rule.groups);
  rule.group_rank = rule.gating == Gating::Softmax ? GroupRank::Best : GroupRank::BestTwo;
  rule.normalize = loader.flag("expert_weights_norm", defaults.normalize);
  if (loader.is_set("expert_weights_scale")) rule.scale = loader.number("expert_weights_scale");
  rule.validate(sizes.count);
  require(sizes.hidden % kExpertSizeStep == 0, "expert_feed_forward_length is {}; it must be a multiple of {}",
          sizes.hidden, kExpertSizeStep);
  return sizes;
}

std::shared_ptr<const FeedForward> load_experts(const BlockLoader& block, const ExpertSizes& sizes) {
  return std::make_shared<MixtureOfExperts>(block, sizes);
}

}  // namespace temper
