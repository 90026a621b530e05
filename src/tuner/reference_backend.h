#pragma once

#include <memory>

#include "dispatch/backend.h"
#include "ops/reference_memory.h"

namespace temper {

// Runs every operator's double-precision reference, slowly. It is opened as the device "reference".
DeviceInfo reference_device();
std::unique_ptr<Backend> make_reference_backend();

// The constants and bound tensors of a plan whose buffers came from that back end.
ReferenceMemory view_of(const Plan& plan);

}  // namespace temper
