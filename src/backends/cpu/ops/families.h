#pragma once

// Each operator's kernel families, and what their cost models share.

#include <algorithm>

#include "backends/cpu/builder.h"
#include "core/math.h"
#include "dispatch/registry.h"

namespace temper::cpu {

// Times are in microseconds, and rates are those of an ordinary core.
struct Machine {
  static constexpr double kBytesPerMicrosecond = 10e3;  // From memory.
  static constexpr double kVectorOpsPerMicrosecond = 6e3;

  const Kernels* kernels;
  int threads;

  // For a stage whose tasks share this much work evenly. It ends about half a task late, since cores are uneven.
  double stage_time(double tasks, double work_time) const {
    if (tasks <= 1) return work_time;
    constexpr double kClaim = 0.1;
    constexpr double kBarrier = 1;
    const double task_time = work_time / tasks + kClaim;
    if (threads == 1) return tasks * task_time;
    return (std::max(tasks / threads, 1.0) + 0.5) * task_time + kBarrier;
  }
};

// A family that treats rows one by one. Its parameter is how many make a task.
inline KernelFamily row_family(std::string_view op, const Machine& machine, int64_t (*rows_of)(const Op&)) {
  return {.op = op,
          .name = "rows",
          .parameters = {{"task_rows", {1, 4, 16}}},
          .estimate = [=](const Op& problem, const Config& config) {
            return machine.stage_time(ceil_div(rows_of(problem), config[0]),
                                      problem.cost().bytes / Machine::kBytesPerMicrosecond);
          }};
}

template <class T>
KernelFamily row_family(const Machine& machine) {
  return row_family(T::kName, machine, [](const Op& op) { return op.as<T>().out.shape[0]; });
}

void add_attention(Registry<Builder>& registry, const Machine& machine);
void add_delta_net(Registry<Builder>& registry, const Machine& machine);
void add_experts(Registry<Builder>& registry, const Machine& machine);
void add_gate(Registry<Builder>& registry, const Machine& machine);
void add_gather(Registry<Builder>& registry, const Machine& machine);
void add_head_linear(Registry<Builder>& registry, const Machine& machine);
void add_latent_store(Registry<Builder>& registry, const Machine& machine);
void add_linear(Registry<Builder>& registry, const Machine& machine);
void add_matmul(Registry<Builder>& registry, const Machine& machine);
void add_norm(Registry<Builder>& registry, const Machine& machine);
void add_reduce(Registry<Builder>& registry, const Machine& machine);
void add_rope_store(Registry<Builder>& registry, const Machine& machine);
void add_route(Registry<Builder>& registry, const Machine& machine);
void add_sample(Registry<Builder>& registry, const Machine& machine);
void add_scatter(Registry<Builder>& registry, const Machine& machine);
void add_softmax(Registry<Builder>& registry, const Machine& machine);

}  // namespace temper::cpu
