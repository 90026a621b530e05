#include "backends/cuda/runtime/limits.h"

#include <algorithm>

#include "backends/cuda/runtime/launch.h"
#include "backends/cuda/runtime/memory.h"
#include "backends/cuda/runtime/probes.h"
#include "core/math.h"

namespace temper::cuda {

Limits measure_limits(const std::shared_ptr<const Gpu>& gpu) {
  // Many times any L2 cache, where there is room.
  const int64_t bytes = round_up(std::min<int64_t>(768 << 20, gpu->free_bytes() / 2), 2 * kProbeBlockBytes);
  const std::shared_ptr<DeviceBuffer> memory = DeviceBuffer::allocate(gpu, bytes);
  const ProbeParams params{.source = memory->data(), .target = memory->data() + bytes / 2, .rounds = 1024};

  const auto best_seconds = [&](Kernel<ProbeParams> kernel, int64_t block_count) {
    constexpr int kLaunches = 8;
    double best = 1e9;
    for (int trial = 0; trial < 4; ++trial) {
      const double seconds = time_on_device(*gpu, [&] {
        for (int i = 0; i < kLaunches; ++i) launch(*gpu, kernel, {blocks(block_count), kProbeThreads}, params);
      });
      best = std::min(best, seconds / kLaunches);
    }
    return best;
  };
  const auto moved = static_cast<double>(bytes);
  const int multiply_blocks = 2 * gpu->multiprocessors;
  const double flops = kProbeRoundFlops * params.rounds * multiply_blocks;
  return {.read_bytes_per_second = moved / best_seconds(read_probe(), bytes / kProbeBlockBytes),
          .copy_bytes_per_second = moved / best_seconds(copy_probe(), bytes / 2 / kProbeBlockBytes),
          .flops_per_second = flops / best_seconds(multiply_probe(), multiply_blocks)};
}

}  // namespace temper::cuda
