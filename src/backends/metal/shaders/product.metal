// x W^T for every operator that has one. This finds a threadgroup's operands, and kMode picks the way to multiply them.
// With kRouted, a token is a pick and W is its expert's matrix.
//
// Grid: tiles of tokens, tiles of outputs, batch. Tokens come first, so that a wide step finds its weights in the
// cache.

#include "backends/metal/shaders/product_batch.h"
#include "backends/metal/shaders/product_matrix.h"
#include "backends/metal/shaders/product_vector.h"

// `routes` is the picks for single tokens, and what group_picks made of them for tiles.
inline ExpertRun run_at(constant ProductArguments& args, device const int* routes, int tile) {
  if (!kRouted) return {0, tile * kTokens, min(kTokens, args.tokens - tile * kTokens)};
  if (kMode == kProductVector) return {routes[tile], tile, 1};
  const ExpertRun run = ((device const ExpertRun*)(routes + args.tokens))[tile];
  return run;
}

// Of a whole simdgroup, whose teams meet no barrier.
inline bool is_past_outputs(constant ProductArguments& args, uint tile, uint thread_index) {
  if (kMode == kProductMatrix || kLanes > kSimdWidth) return false;
  return team_of(tile, thread_index / kSimdWidth * kSimdWidth) * kOutputs >= args.outputs;
}

inline Term low_rank_term(device const uchar* narrow, device const uchar* up, int format, int rank) {
  return {float_matrix(narrow, {kFormatF32, rank, true}), float_matrix(up, {format, rank, true})};
}

kernel void multiply_rows(constant ProductArguments& args [[buffer(0)]],
                          device const uchar* x [[buffer(1)]],
                          device const uchar* weights [[buffer(2)]],
                          device const float* bias [[buffer(3)]],
                          device const uchar* narrow [[buffer(4)]],
                          device const uchar* up [[buffer(5)]],
                          device const uchar* second_weights [[buffer(6)]],
                          device const float* second_bias [[buffer(7)]],
                          device const uchar* second_narrow [[buffer(8)]],
                          device const uchar* second_up [[buffer(9)]],
                          device const int* routes [[buffer(10)]],
                          device const float* gains [[buffer(11)]],
                          device const float* residual [[buffer(12)]],
                          device uchar* out [[buffer(13)]],
                          threadgroup uchar* shared [[threadgroup(0)]],
                          uint3 block [[threadgroup_position_in_grid]],
                          uint thread_index [[thread_index_in_threadgroup]]) {
  const ExpertRun run = run_at(args, routes, int(block.x));
  if (run.count == 0 || is_past_outputs(args, block.y, thread_index)) return;

  const bool ragged = kRagged != 0;
  const long batch_bytes = offset_at(args.weight_batch, block.z);
  const long first_output = long(run.expert) * args.outputs;
  const Matrix inputs = {x + offset_at(args.x_batch, block.z), args.x_row_bytes, {kInputFormat, args.inputs, ragged}};
  const Matrix first = {
      weights + batch_bytes + first_output * args.row_bytes[0], args.row_bytes[0], {kFormat, args.inputs, ragged}};
  const Matrix second = {
      second_weights + first_output * args.row_bytes[1], args.row_bytes[1], {kSecondFormat, args.inputs, ragged}};
  const Side first_side = {{{inputs, first}, low_rank_term(narrow, up, kUpFormat, args.ranks[0])}, bias};
  const Side second_side = {{{inputs, second}, low_rank_term(second_narrow, second_up, kSecondUpFormat, args.ranks[1])},
                            second_bias};
  device uchar* own_out = out + block.z * args.out_batch_stride * element_bytes(kOutputFormat);
  const Product product = {{routes, run.first, run.count}, {first_side, second_side}, gains, residual, own_out};

  if (kMode == kProductVector) {
    product_vector(args, product, join_team(block.y, thread_index, shared));
  } else if (kMode == kProductBatch) {
    product_batch(args, product, join_team(block.y, thread_index, shared));
  } else {
    product_matrix(args, product, int(block.y) * kOutputs, shared, int(thread_index));
  }
}

// For the elements that HeadLinear passes through. A simdgroup owns one head of one row.
kernel void copy_ends(constant CopyEndsArguments& args [[buffer(0)]],
                      device const float* x [[buffer(1)]],
                      device float* out [[buffer(2)]],
                      uint head [[threadgroup_position_in_grid]],
                      uint lane [[thread_index_in_threadgroup]]) {
  device const float* source = x + (long(head) + 1) * args.x_head - args.count;
  device float* target = out + (long(head) + 1) * args.out_head - args.count;
  for (int i = int(lane); i < args.count; i += kSimdWidth) target[i] = source[i];
}
