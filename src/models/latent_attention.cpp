#include "models/latent_attention.h"

#include <cmath>

#include "files/file_io.h"
#include "ops/latent.h"
#include "quant/codec.h"

namespace temper {
namespace {

constexpr float kInnerEpsilon = 1e-6F;  // Of the two norms inside the layer, whatever the model's own is.

Dense load_input(const BlockLoader& block, const LatentSizes& sizes, int64_t query_width) {
  const BlockLoader::Matrix queries = sizes.query_rank > 0 ? BlockLoader::Matrix{"attn_q_a", sizes.query_rank}
                                                           : BlockLoader::Matrix{"attn_q", query_width};
  return block.dense({queries, {"attn_kv_a_mqa", sizes.latent + sizes.turned}}, block.sizes.width);
}

class LatentAttention final : public Mixer {
 public:
  LatentAttention(const BlockLoader& block, const LatentSizes& sizes, Rotary rotary, float score_gain)
      : sizes_(sizes),
        heads_(block.sizes.heads),
        rotary_(std::move(rotary)),
        scale_(score_gain / std::sqrt(static_cast<float>(sizes.plain + sizes.turned))) {
    Loader& loader = block.loader;
    const auto name = [&](std::string_view own) { return fmt::format("blk.{}.{}.weight", block.layer, own); };
    const int64_t heads = heads_;
    const int64_t query_width = heads * (sizes.plain + sizes.turned);
    input_ = load_input(block, sizes, query_width);
    if (sizes.query_rank > 0) {
      query_norm_ = {loader.vector(name("attn_q_a_norm"), sizes.query_rank), kInnerEpsilon};
      query_ = block.dense({{"attn_q_b", query_width}}, sizes.query_rank);
    }
    latent_gain_ = loader.vector(name("attn_kv_a_norm"), sizes.latent);
    if (loader.has_tensor(name("attn_kv_b"))) {
      const Weight joined = loader.matrix(name("attn_kv_b"), heads * (sizes.plain + sizes.value), sizes.latent);
      projections_ = split_head_projections(*joined, heads_, sizes.plain);
    } else {
      projections_ = {.keys = loader.take(name("attn_k_b"), {heads, sizes.latent, sizes.plain}),
                      .values = loader.take(name("attn_v_b"), {heads, sizes.value, sizes.latent})};
    }
    output_ = block.dense({{"attn_output", block.sizes.width}}, heads * sizes.value);
  }

  KvShape kv_shape() const override {
    return {.heads = 1, .key_dim = sizes_.latent + sizes_.turned, .value_dim = sizes_.latent, .latent = true};
  }

  Value record(const Pass& pass, const KvCache& cache, const Value& x, const Value& residual) const override {
    Plan& plan = pass.plan;
    const Value both = input_.record(plan, {.x = x}, pass.gains);
    Value queries = both.slice_columns(0, input_.outputs(0));
    if (sizes_.query_rank > 0) queries = query_.record(plan, {.x = query_norm_(plan, queries)}, pass.gains);
    queries = plan.add(LatentStore{.queries = queries,
                                   .heads = heads_,
                                   .entries = both.slice_columns(input_.outputs(0), input_.outputs(1)),
                                   .gain = plan.weight(latent_gain_),
                                   .epsilon = kInnerEpsilon,
                                   .rope = rotary_.in(plan),
                                   .positions = pass.positions,
                                   .slots = pass.slots,
                                   .cache = cache});
    queries = plan.add(HeadLinear{.x = queries, .weight = plan.weight(projections_.keys)});
    const Value latents = plan.add(Attention{.queries = queries, .cache = cache, .batch = pass.batch, .scale = scale_});
    const Value attended = plan.add(HeadLinear{.x = latents, .weight = plan.weight(projections_.values)});
    return output_.record(plan, {.x = attended, .residual = residual}, pass.gains);
  }

 private:
  LatentSizes sizes_;
  int heads_;
  Rotary rotary_;
  float scale_;
  Dense input_;  // The queries, or their first step, and the cache's entry.
  RmsNorm query_norm_;
  Dense query_;
  Weight latent_gain_;
  HeadProjections projections_;
  Dense output_;
};

}  // namespace

LatentSizes read_latent_sizes(Loader& loader, const Sizes& sizes) {
  const int key_dim = loader.size("attention.key_length_mla", sizes.kv.key_dim);
  const int turned = loader.size("rope.dimension_count");
  const LatentSizes latent{
      .latent = loader.size("attention.kv_lora_rank"),
      .query_rank = loader.is_set("attention.q_lora_rank") ? loader.size("attention.q_lora_rank") : 0,
      .plain = key_dim - turned,
      .turned = turned,
      .value = loader.size("attention.value_length_mla", sizes.kv.value_dim)};
  for (const int size : {latent.latent, latent.plain, latent.turned, latent.value}) {
    require(size >= 1 && size <= kMaxHeadDim && size % HeadLinear::kSizeStep == 0,
            "its latent attention has a part of {} elements; each must be a multiple of {}, up to {}", size,
            HeadLinear::kSizeStep, kMaxHeadDim);
  }
  return latent;
}

std::shared_ptr<const Mixer> load_latent_attention(const BlockLoader& block, const LatentSizes& sizes,
                                                   const Rotary& rotary, float score_gain) {
  return std::make_shared<LatentAttention>(block, sizes, rotary, score_gain);
}

HeadProjections split_head_projections(const HostTensor& joined, int heads, int plain) {
  const int64_t height = joined.shape.rows() / heads;
  const int64_t latent = joined.shape.columns();
  require(joined.shape.rank() == 2 && joined.shape.rows() % heads == 0 && height > plain && latent > 0 &&
              joined.dtype != DType::I32,
          "tensor {} has shape {}, which is not the keys and values of {} heads", quote(joined.name),
          joined.shape.str(), heads);
  const DType key_type = is_float(joined.dtype) ? joined.dtype : DType::F16;
  std::vector<std::byte> keys(size_bytes(key_type, heads * latent * plain));
  std::vector<std::byte> values;
  values.reserve(heads * (height - plain) * joined.row_bytes());
  std::vector<float> own(plain * latent);
  std::vector<float> transposed(own.size());
  for (int64_t head = 0; head < heads; ++head) {
    decode(joined.dtype, joined.row(head * height), own);
    for (int64_t i = 0; i < plain * latent; ++i) transposed[i % latent * plain + i / latent] = own[i];
    encode(key_type, transposed, keys.data() + size_bytes(key_type, head * latent * plain));
    values.insert(values.end(), joined.row(head * height + plain), joined.row((head + 1) * height));
  }
  joined.release_pages(joined.bytes);
  const std::string block = joined.name.substr(0, joined.name.rfind("attn_kv_b"));
  return {.keys = make_weight(block + "attn_k_b.weight", key_type, {heads, latent, plain}, std::move(keys)),
          .values =
              make_weight(block + "attn_v_b.weight", joined.dtype, {heads, height - plain, latent}, std::move(values))};
}

}  // namespace temper
