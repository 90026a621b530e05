#pragma once

// A team is kLanes neighbouring threads that share one row: part of a simdgroup for a short row, and several
// simdgroups for a long one. Every thread of the threadgroup must reach each reduction.

#include "backends/metal/shaders/prelude.h"

struct Team {
  long index;  // Among all teams of the grid's axis.
  int member;
  int thread_index;
  threadgroup uchar* exchange;  // kTeamBytes.
};

inline long team_of(uint threadgroup_index, uint thread_index) {
  return long(threadgroup_index) * max(kThreadgroupThreads / kLanes, 1) + int(thread_index) / kLanes;
}

inline Team join_team(uint threadgroup_index, uint thread_index, threadgroup uchar* exchange) {
  return {team_of(threadgroup_index, thread_index), int(thread_index) % kLanes, int(thread_index), exchange};
}

// Over the members that are in this thread's simdgroup. `Fold` has combine(a, b), which must commute, and
// across_simdgroup(value).
template <class Fold, class T>
inline T reduce_neighbours(T value) {
  if (kLanes >= kSimdWidth) return Fold::across_simdgroup(value);
  for (int step = kLanes / 2; step > 0; step /= 2) value = Fold::combine(value, simd_shuffle_xor(value, ushort(step)));
  return value;
}

// Joins what reduce_neighbours gave each of the team's simdgroups. It does `count` reductions at once, of which lane i
// brings and gets number i % count.
template <class Fold, class T>
inline T reduce_simdgroups(Team team, T value, int count) {
  if (kLanes <= kSimdWidth) return value;
  const int first = (team.thread_index - team.member) / kSimdWidth * count + team.member % count;
  threadgroup T* partials = (threadgroup T*)team.exchange + first;
  threadgroup_barrier(mem_flags::mem_threadgroup);  // The last reduction has been read.
  if (team.member % kSimdWidth < count) partials[team.member / kSimdWidth * count] = value;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  value = partials[0];
  for (int i = 1; i < kLanes / kSimdWidth; ++i) value = Fold::combine(value, T(partials[i * count]));
  return value;
}

// Every member gets the same result.
template <class Fold, class T>
inline T team_reduce(Team team, T value) {
  return reduce_simdgroups<Fold>(team, reduce_neighbours<Fold>(value), 1);
}

struct FoldSum {
  template <class T>
  static T combine(T a, T b) {
    return a + b;
  }
  template <class T>
  static T across_simdgroup(T value) {
    return simd_sum(value);
  }
};

// Ignores NaN.
struct FoldMax {
  static float combine(float a, float b) { return fmax(a, b); }
  static float across_simdgroup(float value) { return simd_max(value); }
};

// For a fold that the hardware has no instruction for.
template <class Fold, class T>
inline T fold_by_shuffles(T value) {
  for (int step = kSimdWidth / 2; step > 0; step /= 2) {
    value = Fold::combine(value, simd_shuffle_xor(value, ushort(step)));
  }
  return value;
}

// A value and where it was found, as a vector so that one shuffle moves both. The value is kept as bits because the
// GPU may flush a float that an index would look like.
using Found = int2;
inline Found found(float value, int index) { return int2(as_type<int>(value), index); }
inline float value_of(Found candidate) { return as_type<float>(candidate.x); }

// The largest value, NaN above all, at its lowest index.
struct FoldLargest {
  static Found none() { return found(-INFINITY, INT_MAX); }
  static Found combine(Found a, Found b) {
    const float left = value_of(a);
    const float right = value_of(b);
    if (left == right || (isnan(left) && isnan(right))) return a.y < b.y ? a : b;
    return isnan(left) || left > right ? a : b;
  }
  static Found across_simdgroup(Found candidate) { return fold_by_shuffles<FoldLargest>(candidate); }
};
