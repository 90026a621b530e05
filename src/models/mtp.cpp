#include "models/mtp.h"

#include <algorithm>

#include "ops/gather.h"
#include "ops/scatter.h"

namespace temper {
namespace {

// Nothing is rounded: where the cut would fall inside a block, the half is F32.
Dense half_of_columns(Weight matrix, int half) {
  const int64_t rows = matrix->shape[0];
  const int64_t columns = matrix->shape[1] / 2;
  if (columns % info(matrix->dtype).block_elements != 0) {
    matrix = make_weight(matrix->name, matrix->shape, floats_of(*matrix));
  }
  const int64_t row_bytes = size_bytes(matrix->dtype, columns);
  std::vector<std::byte> bytes(rows * row_bytes);
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(matrix->row(row) + half * row_bytes, row_bytes, bytes.data() + row * row_bytes);
  }
  matrix->release_pages(matrix->bytes);
  return {.parts = {{.weight = make_weight(matrix->name, matrix->dtype, {rows, columns}, std::move(bytes))}}};
}

Value record_input(const Mtp& mtp, const Pass& pass) {
  Plan& plan = pass.plan;
  const Value token = mtp.embedding.record(plan, pass.tokens, pass.gains);
  const Value x = mtp.from_token.record(plan, {.x = mtp.token_norm(plan, token)}, {});
  const Value hidden = plan.add(Gather{.table = pass.state.hidden, .indices = pass.state.previous_rows});
  return mtp.from_hidden.record(plan, {.x = mtp.hidden_norm(plan, hidden), .residual = x}, {});
}

void keep(const Pass& pass, const Value& hidden) {
  pass.plan.add(Scatter{.x = hidden, .indices = pass.state.own_rows, .out = pass.state.hidden});
}

}  // namespace

void Mtp::record_cache(const Pass& pass, const Value& hidden) const {
  keep(pass, hidden);
  block.mixer->record_cache(pass, pass.caches.back(), block.mixer_norm(pass.plan, record_input(*this, pass)));
}

Value Mtp::record_draft(const Pass& pass, const Value& logits) const {
  Plan& plan = pass.plan;
  const Value x = block.mix(pass, pass.caches.back(), record_input(*this, pass));
  const Value hidden = final_norm(plan, block.feed(plan, x, pass.gains));
  keep(pass, hidden);
  return head.record(plan, {.x = hidden, .out = logits}, pass.gains);
}

std::shared_ptr<const Mtp> load_mtp(const BlockLoader& loader, const Model& model, Block block) {
  const int width = loader.sizes.width;
  const auto has = [&](std::string_view name) { return loader.loader.has_tensor(loader.name(name)); };
  const Weight joiner = loader.loader.matrix(loader.name("nextn.eh_proj.weight"), width, int64_t{2} * width);
  Mtp mtp{.embedding = model.embedding,
          .token_norm = loader.norm("nextn.enorm"),
          .hidden_norm = loader.norm("nextn.hnorm"),
          .from_token = half_of_columns(joiner, 0),
          .from_hidden = half_of_columns(joiner, 1),
          .block = std::move(block),
          .final_norm = has("nextn.shared_head_norm.weight") ? loader.norm("nextn.shared_head_norm") : model.final_norm,
          .head = has("nextn.shared_head_head.weight")
                      ? loader.dense({{"nextn.shared_head_head", model.vocabulary()}}, width)
                      : model.head};
  if (has("nextn.embed_tokens.weight")) {
    mtp.embedding = {loader.loader.matrix(loader.name("nextn.embed_tokens.weight"), model.vocabulary(), width)};
  }
  return std::make_shared<const Mtp>(std::move(mtp));
}

bool set_aside_mtp_blocks(Loader& loader, Sizes& sizes) {
  if (!loader.is_set("nextn_predict_layers")) return false;
  const int count = loader.size("nextn_predict_layers");
  require(count < sizes.layers, "nextn_predict_layers is {}, of only {} blocks", count, sizes.layers);
  sizes.layers -= count;
  const bool used = loader.wants_mtp() && loader.has_tensor(fmt::format("blk.{}.nextn.eh_proj.weight", sizes.layers));
  loader.leave_blocks(sizes.layers, count);
  return used;
}

}  // namespace temper
