#include "ops/gather.h"

#include "backends/cuda/families.h"
#include "backends/cuda/linear/format_kernels.h"
#include "backends/cuda/rows/copy_params.h"
#include "backends/cuda/weights/packing.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& gather = op.as<Gather>();
  const auto* indices = builder.address<int32_t>(gather.indices);
  const int64_t rows = gather.out.rows();
  if (const Weight& weight = builder.plan().tensor(gather.table).weight) {
    // Read from tiles, so that an embedding that is also the output head is held once.
    const PackedMatrix table = packed_matrix(builder, {weight}, WeightLayout::Tiles);
    builder.launch(format_kernels(weight->dtype).look_up,
                   {blocks(rows, ceil_div(table.columns, kLayoutWarps * kChunkColumns)), kLayoutWarps * kWarpLanes},
                   LookupParams{.table = table, .indices = indices, .out = builder.address<float>(gather.out)});
  } else {
    if (gather.table.dtype != DType::F32) throw Unsupported("gather: on CUDA a table that is not a weight must be F32");
    builder.launch(copy_rows_kernel(), {blocks(rows), kCopyThreads},
                   CopyRowsParams{.source = builder.activations(gather.table),
                                  .target = builder.activations(gather.out),
                                  .indices = indices,
                                  .columns = static_cast<int>(gather.out.columns())});
  }
}

}  // namespace

void add_gather(Kernels& kernels, const Gpu& /*gpu*/) { kernels.add({.op = Gather::kName, .name = "rows"}, record); }

}  // namespace temper::cuda
