#pragma once

// The order in which a decode row's product is summed. It depends on the matrix alone.
//
// A row tile's tiles are cut into up to eight spans, and a span's tiles are dealt in turn to four strands. The tensor
// cores, which treat each token's column alike, sum a strand in order from zero. Then, each sum from left to right:
//
//   span   = its strands
//   result = the spans + the adapter's term + (bias + residual)

#include "core/math.h"

namespace temper::cuda {

constexpr int kStrands = 4;
constexpr int kMaxSpans = 8;

// The spans of one matrix, and the parts of neighbouring spans that different blocks take.
struct Spans {
  int tiles;  // The last span may have fewer.
  int count;
  int in_part;  // Likewise.
  int parts;
};

constexpr Spans decode_spans(int column_tiles, int most_parts) {
  const int tiles = ceil_div(column_tiles, kStrands * kMaxSpans) * kStrands;
  const int count = ceil_div(column_tiles, tiles);
  const int in_part = ceil_div(count, most_parts);
  return {tiles, count, in_part, ceil_div(count, in_part)};
}

// A prompt row may be summed in any order: a part is one span.
constexpr Spans prompt_spans(int column_tiles, int most_parts) {
  const int tiles = ceil_div(column_tiles, most_parts);
  return {tiles, ceil_div(column_tiles, tiles), 1, ceil_div(column_tiles, tiles)};
}

}  // namespace temper::cuda
