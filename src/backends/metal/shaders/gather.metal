// Moves rows by index.

#include "backends/metal/shaders/weights.h"

// A thread decodes 16 elements of one row. Reads kFormat and kRagged.
//
// Grid: runs of groups, rows.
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

// Grid: runs of elements, rows.
kernel void scatter_rows(constant ScatterArguments& args [[buffer(0)]],
                         device const float* x [[buffer(1)]],
                         device const int* indices [[buffer(2)]],
                         device float* out [[buffer(3)]],
                         uint2 at [[thread_position_in_grid]]) {
  const long entry = indices[at.y];
  if (entry >= 0 && int(at.x) < args.width) out[entry * args.width + at.x] = x[long(at.y) * args.width + at.x];
}
