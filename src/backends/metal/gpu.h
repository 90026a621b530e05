#pragma once

#include <memory>

#include "backends/metal/device.h"
#include "backends/metal/pipelines.h"
#include "backends/metal/queue.h"

namespace temper::metal {

// An opened device. The back end shares it with its buffers, which may outlive it.
struct Gpu {
  Gpu(std::unique_ptr<Runtime> runtime, ShaderCode code) : device(std::move(runtime)), pipelines(device, code) {}

  Device device;
  Pipelines pipelines;
  Queue queue{device};
};

}  // namespace temper::metal
