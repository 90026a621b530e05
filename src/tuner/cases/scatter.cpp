#include "ops/scatter.h"

#include "tuner/cases/hybrid.h"

namespace temper {
namespace {

// A first operator fills the table, so that the rows which the second must leave be are known.
void record(Workload& workload, int32_t entries, int64_t width, int32_t rows) {
  const Value table = workload.output(DType::F32, {entries, width});
  const auto scatter = [&](const std::vector<int32_t>& indices) {
    workload.add(Scatter{.x = workload.random_input(DType::F32, {std::ssize(indices), width}),
                         .indices = workload.records(indices),
                         .out = table});
  };
  if (!workload.is_timed()) scatter(workload.random().permutation(entries));
  std::vector<int32_t> indices = workload.random().permutation(entries);
  indices.resize(rows);
  for (size_t row = 1; row < indices.size(); row += 3) indices[row] = -1;
  scatter(indices);
}

Case make_case(int32_t entries, int64_t width, int32_t rows) {
  return {.op = Scatter::kName,
          .name = fmt::format("entries={} width={} rows={}", entries, width, rows),
          .record = [=](Workload& workload) { record(workload, entries, width, rows); },
          .quick = entries < 1000};
}

}  // namespace

void add_scatter_checks(Cases& cases) {
  for (const int width : {1, 33, 576, 5120}) cases.push_back(make_case(9, width, 5));
  cases.push_back(make_case(65536, 4, 65536));
}

void add_scatter_benchmarks(Cases& cases) { cases.push_back(make_case(64, 5120, 16)); }

}  // namespace temper
