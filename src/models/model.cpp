#include "models/model.h"

#include <algorithm>

#include "models/mtp.h"
#include "ops/gather.h"
#include "ops/norm.h"

namespace temper {

Value RmsNorm::operator()(Plan& plan, const Value& x, const Value& out) const {
  return plan.add(Norm{.x = x, .gain = plan.weight(gain), .epsilon = epsilon, .out = out});
}

Value Block::mix(const Pass& pass, const KvCache& cache, const Value& x) const {
  return mixer->record(pass, cache, mixer_norm(pass.plan, x), x);
}

Value Block::feed(Plan& plan, const Value& x, const Value& gains) const {
  return feed_forward->record(plan, feed_forward_norm(plan, x), x, gains);
}

std::vector<const Mixer*> Model::mixers() const {
  std::vector<const Mixer*> all;
  all.reserve(blocks.size() + 1);
  for (const Block& block : blocks) all.push_back(block.mixer.get());
  if (mtp) all.push_back(mtp->block.mixer.get());
  return all;
}

bool Model::is_recurrent() const {
  return mtp || std::ranges::any_of(blocks, [](const Block& block) { return block.mixer->state_floats() > 0; });
}

Value Model::record_body(const Pass& pass, const Value& out) const {
  Plan& plan = pass.plan;
  Value x = embedding.record(plan, pass.tokens, pass.gains);
  for (size_t layer = 0; layer + 1 < blocks.size(); ++layer) {
    x = blocks[layer].feed(plan, blocks[layer].mix(pass, pass.caches[layer], x), pass.gains);
  }
  const Block& last = blocks.back();
  const Value mixed = last.mix(pass, pass.caches[blocks.size() - 1], x);
  // Past the last mixer no row affects another, so the unwanted ones are dropped here.
  x = pass.wanted_rows ? plan.add(Gather{.table = mixed, .indices = pass.wanted_rows}) : mixed;
  x = last.feed(plan, x, pass.output_gains);
  // The MTP block needs every row. It has operators of its own for that, so that the logits keep their kernels.
  if (mtp) mtp->record_cache(pass, final_norm(plan, pass.wanted_rows ? last.feed(plan, mixed, pass.gains) : x));
  return final_norm(plan, x, out);
}

Value Model::record_head(Plan& plan, const Value& hidden, const Value& gains, const Value& out) const {
  return head.record(plan, {.x = hidden, .out = out}, gains);
}

}  // namespace temper
