#pragma once

// The cost model, and what launchers share.

#include <algorithm>

#include "backends/metal/families/families.h"
#include "core/math.h"
#include "ops/axis_map.h"

namespace temper::metal {

// What a configuration asks of the GPU.
struct Work {
  double bytes = 0;         // To and from memory, not counting what the cache serves.
  double instructions = 0;  // Over all lanes, idle ones included.
  double threads = 0;
  int dispatches = 1;  // That follow one another.
};

// A roofline, slowed where there are too few threads to hide latency. The figures are round ones for a GPU of 16
// cores, not measurements: only their ratios matter, and those change little from one Apple chip to the next.
inline double microseconds(const Work& work) {
  constexpr double kBytesPerMicrosecond = 2e5;
  constexpr double kInstructionsPerMicrosecond = 2.5e6;
  constexpr double kThreadsToFill = 16 * 768;
  constexpr double kDispatchMicroseconds = 3;
  const double memory = work.bytes / kBytesPerMicrosecond;
  const double arithmetic = work.instructions / kInstructionsPerMicrosecond;
  const double overlapped = std::max(memory, arithmetic) + 0.2 * std::min(memory, arithmetic);
  return work.dispatches * kDispatchMicroseconds + overlapped * std::max(1.0, kThreadsToFill / work.threads);
}

// Roughly, to load 16 elements as floats.
inline double decode_instructions(DType format) { return format == DType::F32 ? 8 : is_float(format) ? 20 : 44; }

// Roughly, for one thread's part in a team_reduce.
inline double reduce_instructions(int lanes) { return lanes <= shader::kSimdWidth ? 16 : 64 + lanes / 16; }

static_assert(shader::kFormatF32 == static_cast<int>(DType::F32) &&
              shader::kFormatF16 == static_cast<int>(DType::F16) &&
              shader::kFormatBF16 == static_cast<int>(DType::BF16));

inline int32_t format_of(const Value& value) { return static_cast<int32_t>(value.dtype); }

// Sizes that kernels hold in 32 bits leave room for a loop to step past them.
inline bool fits_int(int64_t size) { return size < (int64_t{1} << 31) - (int64_t{1} << 20); }

// A kernel of teams of `constants.lanes` threads: see shaders/team.h.
inline Kernel team_kernel(const char* name, const shader::Constants& constants) {
  return {.name = name,
          .constants = constants,
          .threads = std::max(constants.lanes, shader::kThreadgroupThreads),
          .threadgroup_bytes = shader::kTeamBytes};
}

inline int64_t team_threadgroups(int64_t teams, int lanes) {
  return ceil_div(teams, std::max(shader::kThreadgroupThreads / lanes, 1));
}

// The team for a decode row that takes `steps` loads. It fixes the order of the row's sums, so it depends on nothing
// else, and is never tuned.
inline int decode_lanes(int64_t steps) { return steps <= 64 ? 8 : steps <= 512 ? 32 : 128; }

// Leaves out teams of which most members would have nothing to load.
inline bool team_suits(const Op& op, int lanes, int64_t steps) {
  return op.is_decode() ? lanes == decode_lanes(steps) : lanes <= std::max<int64_t>(2 * steps, 8);
}

// With the strides multiplied by `unit`.
inline shader::Axes axes_of(const AxisMap& map, int64_t unit = 1) {
  shader::Axes axes{.rank = map.rank};
  for (int axis = 0; axis < map.rank; ++axis) {
    axes.extents[axis] = map.extents[axis];
    axes.strides[axis] = map.strides[axis] * unit;
  }
  return axes;
}

}  // namespace temper::metal
