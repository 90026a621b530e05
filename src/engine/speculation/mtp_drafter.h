#pragma once

#include <vector>

#include "engine/engine.h"
#include "engine/speculation/drafter.h"

namespace temper {

// Drafts with the model's own block for multi-token prediction, whose cache the engine keeps filled.
class MtpDrafter final : public Drafter {
 public:
  explicit MtpDrafter(Engine& engine) : engine_(engine) {}  // Its model was loaded with that block.

  int64_t vocabulary() const override { return engine_.model().vocabulary(); }
  Offer offer(const Job& /*job*/) override { return {.most = kMaxDraft}; }
  void draft(std::span<const Order> orders) override;

 private:
  Engine& engine_;
  std::vector<DraftEntry> entries_;
};

}  // namespace temper
