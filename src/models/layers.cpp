#include "models/layers.h"

#include <array>
#include <cmath>

#include "ops/gate.h"

namespace temper {
namespace {

std::string tensor_name(const BlockLoader& block, std::string_view name, std::string_view suffix = "weight") {
  return block.name(fmt::format("{}.{}", name, suffix));
}

class GroupedQueryAttention final : public Mixer {
 public:
  GroupedQueryAttention(const BlockLoader& block, const Sizes& sizes, Rotary rotary, const AttentionOptions& options)
      : qkv_(block.dense({{"attn_q", int64_t{sizes.heads} * sizes.kv.key_dim * (options.gated ? 2 : 1)},
                          {"attn_k", int64_t{sizes.kv.heads} * sizes.kv.key_dim},
                          {"attn_v", int64_t{sizes.kv.heads} * sizes.kv.value_dim}},
                         sizes.width)),
        output_(block.dense({{"attn_output", sizes.width}}, int64_t{sizes.heads} * sizes.kv.value_dim)),
        rotary_(std::move(rotary)),
        kv_(sizes.kv),
        epsilon_(sizes.epsilon),
        window_(options.window),
        gated_(options.gated) {
    if (!options.head_norms) return;
    query_gain_ = block.loader.vector(tensor_name(block, "attn_q_norm"), kv_.key_dim);
    key_gain_ = block.loader.vector(tensor_name(block, "attn_k_norm"), kv_.key_dim);
  }

  KvShape kv_shape() const override { return kv_; }

  Value record(const Pass& pass, const KvCache& cache, const Value& x, const Value& residual) const override {
    Plan& plan = pass.plan;
    const Value qkv = qkv_.record(plan, {.x = x}, pass.gains);
    const Value attended = plan.add(Attention{.queries = store(pass, cache, qkv),
                                              .cache = cache,
                                              .batch = pass.batch,
                                              .scale = 1 / std::sqrt(static_cast<float>(kv_.key_dim)),
                                              .window = window_,
                                              .gates = gated_ ? qkv.slice_columns(0, qkv_.outputs(0)) : Value{}});
    return output_.record(plan, {.x = attended, .residual = residual}, pass.gains);
  }

  void record_cache(const Pass& pass, const KvCache& cache, const Value& x) const override {
    store(pass, cache, qkv_.record(pass.plan, {.x = x}, pass.gains));
  }

 private:
  // Returns the queries.
  Value store(const Pass& pass, const KvCache& cache, const Value& qkv) const {
    Plan& plan = pass.plan;
    return plan.add(RopeStore{.queries = qkv.slice_columns(0, qkv_.outputs(0)),
                              .keys = qkv.slice_columns(qkv_.outputs(0), qkv_.outputs(1)),
                              .values = qkv.slice_columns(qkv_.outputs(0) + qkv_.outputs(1), qkv_.outputs(2)),
                              .query_gain = plan.weight(query_gain_),
                              .key_gain = plan.weight(key_gain_),
                              .epsilon = epsilon_,
                              .gated = gated_,
                              .rope = rotary_.in(plan),
                              .positions = pass.positions,
                              .slots = pass.slots,
                              .cache = cache});
  }

  Dense qkv_;
  Dense output_;
  Weight query_gain_;
  Weight key_gain_;
  Rotary rotary_;
  KvShape kv_;
  float epsilon_;
  int window_;
  bool gated_;
};

class SwiGlu final : public FeedForward {
 public:
  SwiGlu(const BlockLoader& block, const std::string& suffix, int64_t hidden, int width, bool gated)
      : gate_and_up_(block.dense({{"ffn_gate" + suffix, hidden}, {"ffn_up" + suffix, hidden}}, width)),
        down_(block.dense({{"ffn_down" + suffix, width}}, hidden)) {
    if (!gated) return;
    require(!down_.parts[0].bias, "tensor '{}' has a bias, which is not supported", down_.parts[0].name);
    const std::string name = tensor_name(block, "ffn_gate_inp" + suffix);
    share_ = block.loader.adapters().dense({{.name = name, .weight = block.loader.one_row(name, width)}});
    if (share_.parts[0].down) one_ = make_weight(name, {1}, std::array{1.0F});
  }

  Value record(Plan& plan, const Value& x, const Value& residual, const Value& gains) const override {
    Value hidden = gate_and_up_.record(plan, {.x = x, .gated = true}, gains);
    // A row's share is a number, so it can multiply the narrower side of the last matrix.
    if (one_) {
      hidden = plan.add(Gate{.x = hidden, .input = share_.record(plan, {.x = x}, gains), .weight = plan.weight(one_)});
    } else if (!share_.parts.empty()) {
      hidden = plan.add(
          Gate{.x = hidden, .input = x, .weight = plan.weight(share_.parts[0].weight).reshaped({x.columns()})});
    }
    return down_.record(plan, {.x = hidden, .residual = residual}, gains);
  }

 private:
  Dense gate_and_up_;
  Dense down_;
  Dense share_;
  Weight one_;  // If an adapter changes `share_`, a Linear takes over its product, and leaves the Gate only this.
};

}  // namespace

Sizes read_sizes(Loader& loader) {
  Sizes sizes{.layers = loader.size("block_count"),
              .width = loader.size("embedding_length"),
              .feed_forward =
                  loader.size("feed_forward_length", loader.is_set("expert_count") ? std::optional(0) : std::nullopt),
              .heads = loader.size("attention.head_count"),
              .epsilon = loader.number("attention.layer_norm_rms_epsilon")};
  sizes.kv = {.heads = loader.size("attention.head_count_kv", sizes.heads),
              .key_dim = loader.size("attention.key_length", sizes.width / sizes.heads),
              .value_dim = loader.size("attention.value_length", sizes.width / sizes.heads)};
  require(sizes.heads % sizes.kv.heads == 0, "{} query heads cannot share {} KV heads evenly", sizes.heads,
          sizes.kv.heads);
  for (const int dim : {sizes.kv.key_dim, sizes.kv.value_dim}) {
    require(dim >= 1 && dim <= kMaxHeadDim, "the head size {} is out of range", dim);
  }
  return sizes;
}

Model load_ends(Loader& loader, const Sizes& sizes) {
  const int64_t vocabulary = loader.rows_of(kEmbeddingName);
  const Weight embedding = loader.matrix(kEmbeddingName, vocabulary, sizes.width);
  const Weight head = loader.has_tensor(kHeadName) ? loader.matrix(kHeadName, vocabulary, sizes.width) : embedding;
  return {.embedding = loader.adapters().embedding(embedding),
          .final_norm = {loader.vector("output_norm.weight", sizes.width), sizes.epsilon},
          .head = loader.adapters().dense({{.name = std::string(kHeadName), .weight = head}}),
          .trained_context = loader.size("context_length"),
          .weight_bytes = loader.total_bytes()};
}

std::string BlockLoader::name(std::string_view own) const { return fmt::format("blk.{}.{}", layer, own); }

RmsNorm BlockLoader::norm(std::string_view name) const {
  return {loader.vector(tensor_name(*this, name), sizes.width), sizes.epsilon};
}

Dense BlockLoader::dense(std::initializer_list<Matrix> matrices, int64_t inputs) const {
  std::vector<Dense::Part> parts;
  for (const auto& [name, outputs] : matrices) {
    parts.push_back({.name = tensor_name(*this, name),
                     .weight = loader.matrix(tensor_name(*this, name), outputs, inputs),
                     .bias = loader.optional_vector(tensor_name(*this, name, "bias"), outputs)});
  }
  return loader.adapters().dense(std::move(parts));
}

std::shared_ptr<const Mixer> BlockLoader::attention(const Rotary& rotary, const AttentionOptions& options) const {
  return std::make_shared<GroupedQueryAttention>(*this, sizes, rotary, options);
}

std::shared_ptr<const FeedForward> BlockLoader::swiglu(std::string_view suffix, int64_t hidden, bool gated) const {
  return std::make_shared<SwiGlu>(*this, std::string(suffix), hidden, sizes.width, gated);
}

}  // namespace temper
