// Online softmax: one pass finds a row's largest score and its sum together, and a second writes the result. A team
// owns a row. A few very long rows are cut into parts instead: one dispatch measures each part, and the next merges
// the measures and writes. Reads kFormat, kSecondFormat (of the mask), kMode, kLanes and kRagged.
//
// Grid: teams, parts.

#include "backends/metal/shaders/elements.h"
#include "backends/metal/shaders/online_softmax.h"
#include "backends/metal/shaders/team.h"

struct ScoreRow {
  device const uchar* x;
  device const uchar* mask;
  long begin;  // The first of this thread's columns.
  long end;
};

inline float4 load_scores(constant SoftmaxArguments& args, thread const ScoreRow& row, long column) {
  float4 scores = load4_before(kFormat, row.x, column, row.end, 0.0F) * args.scale;
  if (args.mask_rows > 0) scores += load4_before(kSecondFormat, row.mask, column, row.end, 0.0F);
  UNROLLED(i, 4, 4) {
    if (kRagged && column + i >= row.end) scores[i] = -INFINITY;
  }
  return scores;
}

kernel void softmax_rows(constant SoftmaxArguments& args [[buffer(0)]],
                         device const uchar* x [[buffer(1)]],
                         device const uchar* mask [[buffer(2)]],
                         device float2* measures [[buffer(3)]],
                         device uchar* out [[buffer(4)]],
                         threadgroup uchar* exchange [[threadgroup(0)]],
                         uint2 block [[threadgroup_position_in_grid]],
                         uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(block.x, thread_index, exchange);
  const bool live = team.index < args.rows;
  const long row_start = team.index * args.width * element_bytes(kFormat);
  const long mask_row = args.mask_rows > 0 ? team.index % args.mask_rows : 0;
  const long first = block.y * args.part_width;
  const ScoreRow row = {x + row_start, mask + mask_row * args.width * element_bytes(kSecondFormat),
                        first + 4 * team.member, live ? min(first + args.part_width, args.width) : 0};

  OnlineSoftmax own = empty_softmax();
  if (kMode == kSoftmaxFinish) {
    for (int part = team.member; live && part < args.parts; part += kLanes) {
      const float2 measure = measures[team.index * args.parts + part];
      absorb(own, {measure.x, measure.y});
    }
  } else {
    for (long column = row.begin; column < row.end; column += 4 * kLanes) {
      const float4 scores = load_scores(args, row, column);
      raise_largest(own, max_of(scores));
      own.total += sum_of(exp(scores - own.largest));
    }
  }
  raise_largest(own, team_reduce<FoldMax>(team, own.largest));
  const OnlineSoftmax all = {own.largest, team_reduce<FoldSum>(team, own.total)};

  if (kMode == kSoftmaxMeasure) {
    if (live && team.member == 0) measures[team.index * args.parts + block.y] = float2(all.largest, all.total);
    return;
  }
  const float factor = normaliser(all);
  const float log_total = all.total == 0.0F ? 0.0F : log(all.total);
  for (long column = row.begin; column < row.end; column += 4 * kLanes) {
    const float4 shifted = load_scores(args, row, column) - all.largest;
    store4_before(kFormat, out + row_start, column, row.end,
                  args.logarithm ? shifted - log_total : exp(shifted) * factor);
  }
}
