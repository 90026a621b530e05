#include "ops/gather.h"

#include "backends/cpu/ops/families.h"
#include "quant/codec.h"

namespace temper::cpu {

void add_gather(Registry<Builder>& registry, const Machine& machine) {
  registry.add(row_family<Gather>(machine), [](Builder& builder, const Op& op, const Config& config) {
    const Gather& gather = op.as<Gather>();
    const Matrix table = builder.matrix(gather.table);
    const auto indices = builder.ref<const int32_t>(gather.indices);
    const auto out = builder.ref<float>(gather.out);
    const DType dtype = gather.table.dtype;
    const int64_t width = gather.out.columns();
    const int64_t row_bytes = table.layout.row_bytes();
    builder.add_row_stage(gather.out.rows(), config[0], row_bytes, [=](int64_t row, std::byte* workspace) {
      const int64_t entry = *indices.at(row);
      // An embedding that is tied to the output head is read from the head's panels, and the file is left alone.
      if (table.panels() != nullptr) table.layout.get_row(table.panels(), entry, workspace);
      const std::byte* bytes = table.panels() != nullptr ? workspace : table.rows.at(entry * row_bytes);
      decode(dtype, bytes, {out.at(row * width), static_cast<size_t>(width)});
    });
  });
}

}  // namespace temper::cpu
