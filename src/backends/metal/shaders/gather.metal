// A thread decodes 16 elements of one row. Reads kFormat and kRagged.
//
// Grid: runs of groups, rows.

#include "backends/metal/shaders/weights.h"

kernel void gather_rows(constant GatherArguments& args [[buffer(0)]],
                        device const uchar* table [[buffer(1)]],
                        device const int* indices [[buffer(2)]],
                        device uchar* out [[buffer(3)]],
                        uint2 at [[thread_position_in_grid]]) {
  const int group = int(at.x);
  if (16 * group >= args.width) return;
  const Sixteen elements =
      load_elements({kFormat, args.width, kRagged != 0}, table + indices[at.y] * args.row_bytes, group);
  device uchar* row = out + long(at.y) * args.width * 4;
  UNROLLED(i, 4, 4) store4_before(kFormatF32, row, 16 * group + 4 * i, args.width, elements.parts[i]);
}
