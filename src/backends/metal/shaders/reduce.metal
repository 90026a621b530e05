// Reductions. Where neighbours in memory go into one result, a team owns a result. Where they go into neighbouring
// results, a lane owns a result and the simdgroups share its length, so that loads stay coalesced. Either may cut the
// length into parts, which reduce_parts then merges. Reads kFormat, kMode, kLanes and kRagged.

#include "backends/metal/shaders/elements.h"
#include "backends/metal/shaders/team.h"

// Every kind of reduction as one fold. A minimum is the largest of the negated elements.
struct FoldKind {
  static bool sums() { return kMode == kReduceSum || kMode == kReduceMean; }
  static float oriented(float value) { return kMode == kReduceMin || kMode == kReduceArgMin ? -value : value; }
  static Found none() { return sums() ? found(0.0F, 0) : FoldLargest::none(); }
  static Found combine(Found a, Found b) {
    return sums() ? found(value_of(a) + value_of(b), 0) : FoldLargest::combine(a, b);
  }
  static Found across_simdgroup(Found value) {
    return sums() ? found(simd_sum(value_of(value)), 0) : FoldLargest::across_simdgroup(value);
  }
  static Found add(Found so_far, float element, long index) {
    return combine(so_far, found(oriented(element), int(index)));
  }
};

inline void store_reduced(constant ReduceArguments& args, device uchar* out, long result, Found total) {
  if (kMode == kReduceArgMin || kMode == kReduceArgMax) {
    ((device int*)out)[result] = total.y;
  } else {
    const float value = FoldKind::oriented(value_of(total));
    store1(kFormat, out, result, kMode == kReduceMean ? value / float(args.length) : value);
  }
}

inline void store_part(
    constant ReduceArguments& args, device Found* parts, device uchar* out, long result, uint part, Found total) {
  if (args.parts > 1) {
    parts[result * args.parts + part] = total;
  } else {
    store_reduced(args, out, result, total);
  }
}

// Grid: teams, parts.
kernel void reduce_contiguous(constant ReduceArguments& args [[buffer(0)]],
                              device const uchar* x [[buffer(1)]],
                              device Found* parts [[buffer(2)]],
                              device uchar* out [[buffer(3)]],
                              threadgroup uchar* exchange [[threadgroup(0)]],
                              uint2 block [[threadgroup_position_in_grid]],
                              uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(block.x, thread_index, exchange);
  const bool live = team.index < args.results;
  const long base = offset_at(args.kept, team.index);
  const long first = block.y * args.part_length;
  const long end = live ? min(first + args.part_length, args.length) : 0;

  Found totals[4] = {FoldKind::none(), FoldKind::none(), FoldKind::none(), FoldKind::none()};
  for (long index = first + 4 * team.member; index < end; index += 4 * kLanes) {
    if (kRagged) {
      UNROLLED(i, 4, 4) {
        if (index + i >= end) continue;
        totals[i] = FoldKind::add(totals[i], load1(kFormat, x, base + offset_at(args.reduced, index + i)), index + i);
      }
    } else {
      const float4 elements = load4(kFormat, x, base + offset_at(args.reduced, index));
      UNROLLED(i, 4, 4) totals[i] = FoldKind::add(totals[i], elements[i], index + i);
    }
  }
  const Found total = team_reduce<FoldKind>(
      team, FoldKind::combine(FoldKind::combine(totals[0], totals[1]), FoldKind::combine(totals[2], totals[3])));
  if (live && team.member == 0) store_part(args, parts, out, team.index, block.y, total);
}

// A threadgroup owns kLanes neighbouring results. Its other threads repeat them further along the length.
// Grid: runs of results, parts.
kernel void reduce_strided(constant ReduceArguments& args [[buffer(0)]],
                           device const uchar* x [[buffer(1)]],
                           device Found* parts [[buffer(2)]],
                           device uchar* out [[buffer(3)]],
                           threadgroup Found* exchange [[threadgroup(0)]],
                           uint2 block [[threadgroup_position_in_grid]],
                           uint thread_index [[thread_index_in_threadgroup]]) {
  const int slices = kThreadgroupThreads / kLanes;
  const int slice = int(thread_index) / kLanes;
  const long result = long(block.x) * kLanes + int(thread_index) % kLanes;
  const bool live = result < args.results;
  const long base = offset_at(args.kept, result);
  const long first = block.y * args.part_length;
  const long end = live ? min(first + args.part_length, args.length) : 0;

  Found total = FoldKind::none();
  for (long index = first + slice; index < end; index += slices) {
    total = FoldKind::add(total, load1(kFormat, x, base + offset_at(args.reduced, index)), index);
  }
  exchange[thread_index] = total;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (!live || slice > 0) return;
  for (int other = 1; other < slices; ++other)
    total = FoldKind::combine(total, exchange[thread_index + other * kLanes]);
  store_part(args, parts, out, result, block.y, total);
}

// Grid: teams.
kernel void reduce_parts(constant ReduceArguments& args [[buffer(0)]],
                         device const Found* parts [[buffer(1)]],
                         device uchar* out [[buffer(2)]],
                         threadgroup uchar* exchange [[threadgroup(0)]],
                         uint block [[threadgroup_position_in_grid]],
                         uint thread_index [[thread_index_in_threadgroup]]) {
  const Team team = join_team(block, thread_index, exchange);
  const bool live = team.index < args.results;
  Found total = FoldKind::none();
  for (int part = team.member; live && part < args.parts; part += kLanes) {
    total = FoldKind::combine(total, parts[team.index * args.parts + part]);
  }
  total = team_reduce<FoldKind>(team, total);
  if (live && team.member == 0) store_reduced(args, out, team.index, total);
}
