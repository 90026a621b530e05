#pragma once

// The work of the warps that bring stream_kernel.cuh its weights.

#include "backends/cuda/linear/stream_share.cuh"
#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

// Where a line's weights and x lie.
struct Line {
  int row_tile;  // Among those of all experts.
  int span;      // Within one expert's.
  int x_offset;  // Of the row of x that it meets.
};

// Lane n of the warp gives the expert of the token's n-th pick.
TEMPER_DEVICE_INLINE Line picked_line(const StreamJob& job, int own_pick, unsigned row_tile, unsigned span) {
  const Picked& experts = job.experts;
  const bool side_by_side = experts.weights != nullptr;
  const int slot = (side_by_side ? span : row_tile) / (side_by_side ? experts.spans : experts.row_tiles);
  const int first_tile = __shfl_sync(kAllLanes, own_pick, slot) * experts.row_tiles;
  return side_by_side ? Line{first_tile + int(row_tile), int(span) - slot * experts.spans, slot * job.x_stride_bytes}
                      : Line{first_tile + int(row_tile) - slot * experts.row_tiles, int(span), 0};
}

// Sends a team its lines, a stage of one tile for each strand at a time.
template <class Shape>
TEMPER_DEVICE_INLINE void feed(const StreamParams& p, RingWriter& ring, const Share<Shape>& share, int team) {
  const StreamJob& job = share.job;
  const PackedMatrix& weights = job.product.weights;
  const auto lines_from = [&](int row_tile) { return min(job.batch_tiles, share.end_tile - row_tile) * share.spans; };
  if (team >= lines_from(share.first_tile)) return;  // Nobody would wait for this warp, so it must not wait either.
  const bool is_picked = share.is_picked();
  int own_pick = 0;
  if (is_picked) {
    const Picked& experts = job.experts;
    if (!job.is_free) wait_for_inputs();
    wait_for_count(p.finished, experts.ready);
    const int32_t* pick = experts.picks + share.first_token * experts.used + min(lane_index(), experts.used - 1);
    own_pick = await<int32_t>(pick, experts.picks_patience);
  }

  const int part_start = share.first_span * job.spans.tiles;
#pragma unroll 1
  for (int batch_start = share.first_tile; batch_start < share.end_tile; batch_start += job.batch_tiles) {
    const int lines = lines_from(batch_start);
    int row_tile = batch_start;
    int span = team;
#pragma unroll 1
    for (int index = team; index < lines; index += kStreamTeams, span += kStreamTeams) {
      for (; span >= share.spans; span -= share.spans) ++row_tile;
      if (share.is_adapted() && span == 0 && lane_index() == 0) {
        const PackedMatrix& up = job.product.low_rank.up;
        prefetch_bytes(&half_tile(up, row_tile, 0), up.column_tiles * sizeof(HalfTile));
      }
      const Line line = is_picked ? picked_line(job, own_pick, row_tile, span) : Line{row_tile, span, 0};
      const int start = part_start + line.span * job.spans.tiles;
      const int end = min(start + job.spans.tiles, weights.column_tiles);
#pragma unroll 1
      for (int first = start; first < end; first += kStrands) {
        const int tiles = min(kStrands, end - first);
        const bool ends_line = first + tiles == end;
        ring.send(weights.tiles + (int64_t{line.row_tile} * weights.column_tiles + first) * job.tile_bytes,
                  tiles * job.tile_bytes,
                  {.x_offset = line.x_offset + 2 * (first - part_start) * job.tile_columns,
                   .sums_offset = ends_line ? index * kLinePairs * int{sizeof(float2)} : -1,
                   .tiles = static_cast<int16_t>(tiles),
                   .ends_batch = ends_line && index + kStreamTeams >= lines},
                  job.stages_in_flight);
      }
    }
  }
}

}  // namespace temper::cuda
