#pragma once

// The mixer of a gated delta net.

#include "models/layers.h"
#include "ops/delta_state.h"

namespace temper {

DeltaShape read_delta_shape(Loader& loader);  // From the ssm.* keys.

bool has_delta_net(const BlockLoader& block);
std::shared_ptr<const Mixer> load_delta_net(const BlockLoader& block, const DeltaShape& shape);

}  // namespace temper
