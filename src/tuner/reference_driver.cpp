#include "dispatch/devices.h"
#include "tuner/reference_backend.h"

namespace temper {
namespace {

const DriverRegistration kRegistration("reference",
                                       {.list = [] { return std::vector{reference_device()}; },
                                        .open = [](const DeviceInfo&,
                                                   const DeviceOptions&) { return make_reference_backend(); }});

}  // namespace
}  // namespace temper
