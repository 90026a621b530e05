// A team owns a row: it takes one product, and scales the row by its sigmoid. Reads kLanes and kRagged.
//
// Grid: teams.

#include "backends/metal/shaders/elements.h"
#include "backends/metal/shaders/team.h"

kernel void gate_rows(constant GateArguments& args [[buffer(0)]],
                      device const uchar* x [[buffer(1)]],
                      device const uchar* input [[buffer(2)]],
                      device const uchar* weight [[buffer(3)]],
                      device uchar* out [[buffer(4)]],
                      threadgroup uchar* exchange [[threadgroup(0)]],
                      uint block [[threadgroup_position_in_grid]],
                      uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(block, thread_index, exchange);
  const int inputs = team.index < args.rows ? args.inputs : 0;
  const int width = team.index < args.rows ? args.width : 0;

  float4 sums = float4(0.0F);
  for (int i = 4 * team.member; i < inputs; i += 4 * kLanes) {
    const float4 elements = load4_before(kFormatF32, input + team.index * inputs * 4, i, inputs, 0.0F);
    sums = fma(elements, load4_before(kFormatF32, weight, i, inputs, 0.0F), sums);
  }
  const float share = sigmoid(team_reduce<FoldSum>(team, sum_of(sums)));

  const long start = team.index * width * 4;
  for (int i = 4 * team.member; i < width; i += 4 * kLanes) {
    store4_before(kFormatF32, out + start, i, width, load4_before(kFormatF32, x + start, i, width, 0.0F) * share);
  }
}
