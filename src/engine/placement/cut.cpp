#include "engine/placement/cut.h"

namespace temper {

Cut::Cut(const Plan& plan, std::span<const Site> sites) : is_exchanged(plan.tensors().size()) {
  // Lifetimes here count parts, not operators.
  const size_t tensors = plan.tensors().size();
  std::map<int, std::vector<Lifetime>> on_device;
  std::vector<Lifetime> in_staging(tensors);
  std::vector<int> makers(tensors, -1);

  for (int index = 0; index < std::ssize(sites); ++index) {
    const int device = sites[index].device;
    if (parts.empty() || parts.back().device != device) parts.push_back({.device = device, .first_op = index});
    parts.back().end_op = index + 1;
    const int part = static_cast<int>(parts.size()) - 1;

    const Operands operands = plan.ops()[index].operands();
    for (const Value& value : operands.writes) {
      if (value && plan.tensor(value).storage == Storage::Scratch) makers[value.tensor] = part;
    }
    for (const Value& value : operands.reads) {
      const int maker = value ? makers[value.tensor] : -1;
      if (maker < 0 || maker == part) continue;
      const PlanTensor& tensor = plan.tensor(value);
      const int64_t bytes = size_bytes(tensor.dtype, tensor.shape.elements());
      // Extends a lifetime to a part, and says whether it is new.
      const auto extend = [&](std::vector<Lifetime>& lifetimes, int from, int to) {
        lifetimes.resize(tensors);
        Lifetime& lifetime = lifetimes[value.tensor];
        const bool is_new = lifetime.bytes == 0;
        if (is_new) lifetime = {bytes, from};
        lifetime.last_op = std::max(lifetime.last_op, to);
        return is_new;
      };
      is_exchanged[value.tensor] = true;
      extend(on_device[parts[maker].device], maker, maker);
      if (!extend(on_device[device], part, part)) continue;
      parts.back().received.push_back(value.tensor);
      if (extend(in_staging, maker, part)) parts[maker].sent.push_back(value.tensor);
    }
  }
  for (const auto& [device, lifetimes] : on_device) exchanges[device] = lay_out_scratch(lifetimes);
  staging = lay_out_scratch(in_staging);
}

}  // namespace temper
