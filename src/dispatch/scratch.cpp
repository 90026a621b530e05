#include "dispatch/scratch.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/math.h"

namespace temper {

std::vector<Lifetime> scratch_lifetimes(const Plan& plan) {
  std::vector<Lifetime> lifetimes(plan.tensors().size());
  for (int index = 0; index < std::ssize(plan.ops()); ++index) {
    const Operands operands = plan.ops()[index].operands();
    for (const auto* values : {&operands.writes, &operands.reads}) {
      for (const Value& value : *values) {
        if (!value || plan.tensor(value).storage != Storage::Scratch) continue;
        const PlanTensor& tensor = plan.tensor(value);
        Lifetime& lifetime = lifetimes[value.tensor];
        if (lifetime.bytes == 0) lifetime = {size_bytes(tensor.dtype, tensor.shape.elements()), index};
        lifetime.last_op = index;
      }
    }
  }
  return lifetimes;
}

ScratchLayout lay_out_scratch(std::span<const Lifetime> blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return blocks[index].first_op; });

  ScratchLayout layout{.offsets = std::vector<int64_t>(blocks.size())};
  std::map<int64_t, const Lifetime*> live;  // By offset.
  for (const size_t index : order) {
    const Lifetime& block = blocks[index];
    if (block.bytes == 0) continue;
    std::erase_if(live, [&](const auto& entry) { return entry.second->last_op < block.first_op; });
    int64_t offset = 0;  // The first gap that fits.
    for (const auto& [start, other] : live) {
      if (offset + block.bytes <= start) break;
      offset = round_up(start + other->bytes, 256);
    }
    live.emplace(offset, &block);
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, round_up(offset + block.bytes, 256));
  }
  return layout;
}

}  // namespace temper
