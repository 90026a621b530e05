#include "ops/gather.h"

#include <cmath>

#include "tuner/cases/suites.h"

namespace temper {
namespace {

void record(Workload& workload, const GatherSpec& spec) {
  std::vector<int32_t> indices(spec.rows);
  for (int32_t& index : indices) index = workload.random().below(spec.entries);
  indices.front() = 0;
  indices.back() = static_cast<int32_t>(spec.entries - 1);
  const Shape shape{spec.entries, spec.width};
  Gather op{.table = spec.from_activations ? workload.random_input(DType::F32, shape)
                                           : workload.random_weight(spec.format, shape),
            .indices = workload.records(indices)};
  workload.add_checked(op);
  if (spec.from_activations) return;

  // A weight is a product less an offset, either of which may be rounded.
  workload.allow(op.out, row_tolerance(op.out, op.out.rows(), 4));
}

}  // namespace

Case make_case(const GatherSpec& spec) {
  return {.op = Gather::kName,
          .name = fmt::format("{} entries={} width={} rows={}",
                              spec.from_activations ? "activations" : name_of(spec.format), spec.entries, spec.width,
                              spec.rows),
          .record = [spec](Workload& workload) { record(workload, spec); },
          .quick = (spec.entries + spec.rows) * spec.width < 1 << 18};
}

void add_gather_checks(Cases& cases) {
  const auto add = [&](const GatherSpec& spec) { cases.push_back(make_case(spec)); };
  for (const DType format : weight_formats()) {
    const int block = info(format).block_elements;
    add({.format = format, .entries = 37, .width = 3 * block, .rows = 19});
    add({.format = format, .entries = 130, .width = block == 256 ? 1280 : 1152, .rows = 1});
  }
  for (const int width : {1, 33, 576, 4096}) add({.from_activations = true, .entries = 9, .width = width, .rows = 5});
  for (const int rows : {65535, 65536}) add({.format = DType::Q8_0, .entries = 999, .width = 32, .rows = rows});
  add({.format = DType::Q1_0, .entries = (1 << 19) + 3, .width = 4096, .rows = 9});  // Over 2^31 elements.
}

void add_gather_benchmarks(Cases& cases) {
  for (const int rows : {512, 4096}) {
    cases.push_back(make_case(GatherSpec{.format = DType::Q4_K, .entries = 4096, .width = 4096, .rows = rows}));
  }
}

}  // namespace temper
