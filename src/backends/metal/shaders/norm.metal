// A team owns a row, and reads it again from the cache for each pass. Layer norm subtracts the mean before it squares,
// which stays accurate for a row far from zero. Reads kMode, kLanes and kRagged.
//
// Grid: teams.

#include "backends/metal/shaders/elements.h"
#include "backends/metal/shaders/team.h"

kernel void norm_rows(constant NormArguments& args [[buffer(0)]],
                      device const uchar* x [[buffer(1)]],
                      device const uchar* gain [[buffer(2)]],
                      device const uchar* bias [[buffer(3)]],
                      device uchar* out [[buffer(4)]],
                      threadgroup uchar* exchange [[threadgroup(0)]],
                      uint block [[threadgroup_position_in_grid]],
                      uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(block, thread_index, exchange);
  const int width = team.index < args.rows ? args.width : 0;
  device const uchar* row = x + team.index * args.x_stride * 4;

  float mean = 0.0F;
  if (kMode == kNormLayer) {
    float4 sums = float4(0.0F);
    for (int i = 4 * team.member; i < width; i += 4 * kLanes) sums += load4_before(kFormatF32, row, i, width, 0.0F);
    mean = team_reduce<FoldSum>(team, sum_of(sums)) / float(args.width);
  }

  float4 squares = float4(0.0F);
  for (int i = 4 * team.member; i < width; i += 4 * kLanes) {
    const float4 centred = load4_before(kFormatF32, row, i, width, mean) - mean;
    squares = fma(centred, centred, squares);
  }
  const float scale = rsqrt(team_reduce<FoldSum>(team, sum_of(squares)) / float(args.width) + args.epsilon);

  for (int i = 4 * team.member; i < width; i += 4 * kLanes) {
    float4 result = (load4_before(kFormatF32, row, i, width, 0.0F) - mean) * scale;
    result *= load4_before(kFormatF32, gain, i, width, 0.0F);
    if (args.has_bias) result += load4_before(kFormatF32, bias, i, width, 0.0F);
    store4_before(kFormatF32, out + team.index * width * 4, i, width, result);
  }
}
