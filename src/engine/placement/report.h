#pragma once

#include <string>

#include "engine/placement/survey.h"

namespace temper {

// What a device holds: "layers 0-11; output; ffn_down_exps, ffn_up_exps of layers 12, 14-15".
std::string describe_share(const DeviceMap& placement, int device, const Needs& needs);

}  // namespace temper
