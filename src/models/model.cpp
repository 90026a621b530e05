#include "models/model.h"

#include "ops/gather.h"
#include "ops/norm.h"

namespace temper {

Value RmsNorm::operator()(Plan& plan, const Value& x, const Value& out) const {
  return plan.add(Norm{.x = x, .gain = plan.weight(gain), .epsilon = epsilon, .out = out});
}

Value Model::record_body(const Pass& pass, const Value& out) const {
  Plan& plan = pass.plan;
  Value x = embedding.record(plan, pass.tokens, pass.gains);
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const Block& block = blocks[layer];
    x = block.mixer->record(pass, pass.caches[layer], block.mixer_norm(plan, x), x);
    // Past the last mixer no row affects another, so the unwanted ones are dropped here.
    const bool last = layer + 1 == blocks.size();
    if (last && pass.wanted_rows) x = plan.add(Gather{.table = x, .indices = pass.wanted_rows});
    x = block.feed_forward->record(plan, block.feed_forward_norm(plan, x), x, last ? pass.output_gains : pass.gains);
  }
  return final_norm(plan, x, out);
}

Value Model::record_head(Plan& plan, const Value& hidden, const Value& gains, const Value& out) const {
  return head.record(plan, {.x = hidden, .out = out}, gains);
}

}  // namespace temper
