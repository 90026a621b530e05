#pragma once

#include "cli/flags.h"
#include "engine/loading/device_choice.h"

namespace temper {

// -ngl, -ot, -cmoe, -ncmoe, -ts, -fitt, --no-mmap and --no-op-offload.
struct PlacementFlags {
  PlacementRequest given{.margin_bytes = kUsualMarginBytes};  // With devices as the user spells them.
  std::string last_given;                                     // The name of one of these flags, if any was given.

  void declare(Flags& flags);
  void declare_for_draft(Flags& flags);  // -ngld, -otd, -cmoed and -ncmoed.

 private:
  using Assign = std::function<void(const std::string&)>;
  void add(Flags& flags, std::string names, std::string value, std::string help, Assign assign);
  void declare_rules(Flags& flags, bool for_draft);
};

}  // namespace temper
