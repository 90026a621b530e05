#pragma once

#include <memory>

#include "dispatch/backend.h"

namespace temper {

// Runs every operator's double-precision reference, slowly. It is opened as the device "reference".
DeviceInfo reference_device();
std::unique_ptr<Backend> make_reference_backend();

}  // namespace temper
