#include "ops/scatter.h"

#include "backends/cuda/families.h"
#include "backends/cuda/rows/copy_params.h"

namespace temper::cuda {
namespace {

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& scatter = op.as<Scatter>();
  builder.launch(copy_rows_kernel(), {blocks(scatter.x.rows()), kCopyThreads},
                 CopyRowsParams{.source = builder.activations(scatter.x),
                                .target = builder.activations(scatter.out),
                                .columns = static_cast<int>(scatter.x.columns()),
                                .target_rows = builder.address<int32_t>(scatter.indices)});
}

}  // namespace

void add_scatter(Kernels& kernels, const Gpu& /*gpu*/) { kernels.add({.op = Scatter::kName, .name = "rows"}, record); }

}  // namespace temper::cuda
