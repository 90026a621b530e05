#include "models/delta_net.h"

#include <algorithm>

#include "ops/delta_net.h"

namespace temper {
namespace {

// A file has each channel's taps together. A shorter kernel is the same as one whose earliest taps are zero.
Weight load_taps(const BlockLoader& block, int channels) {
  const int count = block.loader.size("ssm.conv_kernel");
  require(count <= kConvTaps, "ssm.conv_kernel is {}; the most is {}", count, kConvTaps);
  const Weight& tensor = block.loader.take(block.name("ssm_conv1d.weight"), {channels, count});
  const std::vector<float> by_channel = floats_of(*tensor);
  std::vector<float> by_tap(int64_t{kConvTaps} * channels);
  for (size_t i = 0; i < by_channel.size(); ++i) {
    by_tap[(kConvTaps - count + i % count) * channels + i / count] = by_channel[i];
  }
  return make_weight(tensor->name, {kConvTaps, channels}, by_tap);
}

class GatedDeltaNet final : public Mixer {
 public:
  GatedDeltaNet(const BlockLoader& block, const DeltaShape& shape)
      : shape_(shape),
        layer_(block.layer),
        input_(block.dense({{"attn_qkv", shape.channels()},
                            {"attn_gate", shape.values()},
                            {"ssm_beta", shape.value_heads},
                            {"ssm_alpha", shape.value_heads}},
                           block.sizes.width)),
        taps_(load_taps(block, shape.channels())),
        rate_(block.loader.vector(block.name("ssm_a"), shape.value_heads)),
        step_bias_(block.loader.vector(block.name("ssm_dt.bias"), shape.value_heads)),
        gain_(block.loader.vector(block.name("ssm_norm.weight"), shape.value_dim)),
        epsilon_(block.sizes.epsilon),
        output_(block.dense({{"ssm_out", block.sizes.width}}, shape.values())) {
    require(std::ranges::all_of(floats_of(*rate_), [](float rate) { return rate <= 0; }),
            "tensor '{}' holds a rate of decay that is positive or not a number", rate_->name);
  }

  KvShape kv_shape() const override { return {}; }
  int64_t state_floats() const override { return shape_.state_floats(); }

  Value record(const Pass& pass, const KvCache& /*cache*/, const Value& x, const Value& residual) const override {
    Plan& plan = pass.plan;
    const Value mixed = plan.add(DeltaNet{.shape = shape_,
                                          .x = input_.record(plan, {.x = x}, pass.gains),
                                          .taps = plan.weight(taps_),
                                          .rate = plan.weight(rate_),
                                          .step_bias = plan.weight(step_bias_),
                                          .gain = plan.weight(gain_),
                                          .epsilon = epsilon_,
                                          .sequences = pass.state.sequences,
                                          .max_sequence_rows = pass.batch.max_sequence_rows,
                                          .logged = plan.row_kind() == RowKind::Decode,
                                          .states = pass.state.slots[layer_]});
    return output_.record(plan, {.x = mixed, .residual = residual}, pass.gains);
  }

 private:
  DeltaShape shape_;
  int layer_;
  Dense input_;
  Weight taps_;
  Weight rate_;
  Weight step_bias_;
  Weight gain_;
  float epsilon_;
  Dense output_;
};

}  // namespace

DeltaShape read_delta_shape(Loader& loader) {
  const int value_heads = loader.size("ssm.time_step_rank");
  const int values = loader.size("ssm.inner_size");
  require(values % value_heads == 0, "ssm.inner_size is {}, which is not {} equal heads", values, value_heads);
  const DeltaShape shape{.key_heads = loader.size("ssm.group_count"),
                         .value_heads = value_heads,
                         .key_dim = loader.size("ssm.state_size"),
                         .value_dim = values / value_heads,
                         .grouped = loader.from_folder()};
  validate_delta_shape(shape);
  return shape;
}

bool has_delta_net(const BlockLoader& block) {
  return block.loader.has_tensor(block.name("attn_qkv.weight")) || block.loader.has_tensor(block.name("ssm_a"));
}

std::shared_ptr<const Mixer> load_delta_net(const BlockLoader& block, const DeltaShape& shape) {
  return std::make_shared<GatedDeltaNet>(block, shape);
}

}  // namespace temper
