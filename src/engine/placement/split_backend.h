#pragma once

#include <memory>
#include <vector>

#include "engine/placement/placement.h"

namespace temper {

// Several devices as one, so that the engine and the model need know of no more. It cuts each plan into segments that
// run in turn, each compiled by its own device with that device's selector. It describes itself as `main`, whose
// selector the caller gives. `read_shares` is each device's share of the bytes that a decode step reads.
std::unique_ptr<Backend> make_split_backend(std::shared_ptr<DeviceSet> devices, DeviceMap placement, int main,
                                            std::vector<double> read_shares);

}  // namespace temper
