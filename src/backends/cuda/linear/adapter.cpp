#include "backends/cuda/linear/adapter.h"

#include <algorithm>

#include "backends/cuda/weights/packing.h"
#include "core/math.h"
#include "quant/codec.h"

namespace temper::cuda {
namespace {

std::vector<Weight> down_weights(const Builder& builder, const Linear& linear) {
  std::vector<Weight> weights;
  for (const Projection& projection : linear.projections) {
    if (projection.low_rank) weights.push_back(whole_weight(builder, projection.low_rank->down));
  }
  return weights;
}

}  // namespace

int64_t padded_rank(const Linear& linear) { return round_up(linear.rank(), 8); }

PackedMatrix packed_down(Builder& builder, const Linear& linear) {
  const std::vector<Weight> sources = down_weights(builder, linear);
  const auto stack = [&](std::span<float> values) {
    for (const Weight& source : sources) {
      decode(source->dtype, source->bytes.data(), values.first(source->shape.elements()));
      values = values.subspan(source->shape.elements());
    }
  };
  return derived_matrix(builder, sources, WeightLayout::AdapterDown, padded_rank(linear), linear.x.columns(), stack);
}

LowRankTerm low_rank_term(Builder& builder, const Linear& linear, std::span<const Projection> group,
                          WeightLayout layout, const Activations& hidden) {
  if (std::ranges::all_of(group, [](const Projection& projection) { return projection.rank() == 0; })) return {};
  std::vector<Weight> key = down_weights(builder, linear);  // They fix where each projection's ranks lie.
  int64_t rows = 0;
  for (const Projection& projection : group) {
    key.push_back(whole_weight(builder, projection.low_rank ? projection.low_rank->up : projection.weight));
    rows += projection.weight.rows();
  }

  const bool interleaved = layout == WeightLayout::InterleavedTiles;
  const int64_t ranks = padded_rank(linear);
  const int64_t odd_rank = interleaved && ranks > kChunkColumns && group[0].rank() % 8 == 0 ? group[0].rank() : 0;
  const int64_t columns = odd_rank == 0 ? ranks : std::max(odd_rank, ranks - odd_rank);
  const auto fill = [&](std::span<float> values) {
    int64_t first_rank = 0;
    for (const Projection* earlier = linear.projections.data(); earlier != group.data(); ++earlier)
      first_rank += earlier->rank();
    int64_t rows_above = 0;
    for (int64_t index = 0; index < std::ssize(group); ++index) {
      const Projection& projection = group[index];
      for (int64_t row = 0; projection.low_rank && row < projection.weight.rows(); ++row) {
        const HostTensor& up = *whole_weight(builder, projection.low_rank->up);
        const int64_t packed_row = interleaved ? 2 * row + index : rows_above + row;
        decode(up.dtype, up.row(row), values.subspan(packed_row * columns + first_rank, projection.rank()));
      }
      first_rank += projection.rank() - odd_rank;
      rows_above += projection.weight.rows();
    }
  };
  return {.up = derived_matrix(builder, key, layout, rows, columns, fill),
          .hidden = hidden,
          .ranks = static_cast<int>(ranks),
          .odd_rank = static_cast<int>(odd_rank)};
}

}  // namespace temper::cuda
