#include "backends/metal/limits.h"

#include <algorithm>

#include "backends/metal/memory.h"

namespace temper::metal {
namespace {

constexpr int kThreads = 256;
constexpr int kSteps = 16;  // Of each thread.
constexpr int64_t kThreadgroupBytes = int64_t{kThreads} * kSteps * 16;
constexpr double kLongEnoughSeconds = 0.02;

// Threadgroups a second, at the best of three runs. The grid grows until a run is long, or as large as it may be.
double rate(Gpu& gpu, const Memory& memory, const char* name, int steps, int64_t max_threadgroups) {
  const shader::ProbeArguments arguments{.steps = steps};
  const auto bytes = std::as_bytes(std::span(&arguments, 1));
  Command command{.pipeline = gpu.pipelines.get({.name = name, .threads = kThreads}),
                  .threads = kThreads,
                  .arguments = {bytes.begin(), bytes.end()},
                  .bindings = {{&memory, 0}, {&memory, memory.size() / 2}}};
  const auto time = [&](int64_t threadgroups) {
    command.threadgroups.width = threadgroups;
    gpu.queue.submit({&command, 1});
    return gpu.queue.wait();
  };
  gpu.queue.wait();
  time(1);  // Wires the memory and wakes the GPU.
  int64_t threadgroups = 1;
  while (2 * threadgroups <= max_threadgroups && time(threadgroups) < kLongEnoughSeconds / 2) threadgroups *= 2;
  return static_cast<double>(threadgroups) / std::min({time(threadgroups), time(threadgroups), time(threadgroups)});
}

}  // namespace

Limits measure_limits(const std::shared_ptr<Gpu>& gpu) {
  // Several times the largest system cache, where there is room.
  const int64_t half_bytes = std::clamp(gpu->device.free_bytes() / 4, kThreadgroupBytes, int64_t{512} << 20);
  const int64_t threadgroups = half_bytes / kThreadgroupBytes;
  Memory memory(gpu);
  memory.allocate(2 * threadgroups * kThreadgroupBytes);

  constexpr int kProductSteps = 64;
  constexpr double kThreadgroupFlops = 2.0 * 8 * 8 * 8 * shader::kProbeChains * kProductSteps * kThreads / 32;
  return {.read_bytes_per_second = kThreadgroupBytes * rate(*gpu, memory, "probe_read", kSteps, 2 * threadgroups),
          .copy_bytes_per_second = 2 * kThreadgroupBytes * rate(*gpu, memory, "probe_copy", kSteps, threadgroups),
          .flops_per_second = kThreadgroupFlops * rate(*gpu, memory, "probe_multiply", kProductSteps, 1 << 20)};
}

}  // namespace temper::metal
