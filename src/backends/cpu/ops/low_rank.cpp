#include "backends/cpu/ops/low_rank.h"

#include <algorithm>

#include "core/math.h"

namespace temper::cpu {
namespace {

constexpr int64_t kLeastBandRanks = 6;

}  // namespace

DownProjection::DownProjection(Builder& builder, const Linear& op)
    : rows_(op.x.rows()),
      inputs_(op.x.columns()),
      rank_(op.rank()),
      x_(builder.ref<const float>(op.x)),
      gains_(builder.ref<const float>(op.rank_gains)),
      gains_stride_(op.rank_gains.row_stride) {
  // With few rows the threads share out the ranks. The more rows there are to share, the wider a band can be.
  const int64_t band_ranks = kLeastBandRanks * std::max<int64_t>(ceil_div(rows_, kTileRows), 1);
  int64_t ranks_before = 0;
  for (const Projection& projection : op.projections) {
    for (int64_t first = 0; first < projection.rank(); first += band_ranks) {
      Value down = projection.low_rank->down;
      down.offset += first * inputs_;
      bands_.push_back({.kernels = builder.kernels().tensors->low_rank(down.dtype),
                        .down = builder.ref<const std::byte>(down),
                        .first_rank = ranks_before + first,
                        .ranks = static_cast<int>(std::min(band_ranks, projection.rank() - first))});
    }
    ranks_before += projection.rank();
  }
}

int64_t DownProjection::tasks() const { return ceil_div(rows_, kTileRows) * std::ssize(bands_); }

void DownProjection::run(int64_t task, float* narrow) const {
  const Band& band = bands_[task % std::ssize(bands_)];
  const int64_t row = task / std::ssize(bands_) * kTileRows;
  band.kernels->project_down({.x = x_.at(row * inputs_),
                              .down = band.down.get(),
                              .gains = gains_.at(row * gains_stride_ + band.first_rank),
                              .gains_stride = gains_stride_,
                              .narrow = narrow + row * rank_ + band.first_rank,
                              .narrow_stride = rank_,
                              .rows = static_cast<int>(std::min<int64_t>(rows_ - row, kTileRows)),
                              .ranks = band.ranks,
                              .inputs = inputs_});
}

}  // namespace temper::cpu
