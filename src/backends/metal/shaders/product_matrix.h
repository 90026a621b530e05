#pragma once

// Many tokens, on simdgroup matrices. A threadgroup owns kTokens by kOutputs of the result, and each of its four
// simdgroups a quarter of that. Each step decodes 32 inputs of both operands into threadgroup memory, with zeros past
// the last input, so any depth runs here. x is staged in f32: activations can pass the range of f16.

#include "backends/metal/shaders/product.h"
#include "backends/metal/shaders/tile.h"

struct Quarter {
  simdgroup_float8x8 matrices[4][4];  // Tokens, outputs.
};

// Where a simdgroup's quarter starts in the threadgroup's tile.
inline int quarter_token(int thread_index) { return thread_index / (2 * kSimdWidth) * (kTokens / 2); }
inline int quarter_output(int thread_index) { return thread_index / kSimdWidth % 2 * (kOutputs / 2); }

// `x` is [token][input], and `weights` is [input][output].
inline void multiply_tiles(Tile x, Tile weights, int thread_index, thread Quarter& sums) {
  const int lane = thread_index % kSimdWidth;
  UNROLLED(step, kTileDepth / 8, 4) {
    Patch right[4];
    UNROLLED(j, kOutputs / 16, 4) right[j] = get_patch(weights, 8 * step, quarter_output(thread_index) + 8 * j, lane);
    UNROLLED(i, kTokens / 16, 4) {
      const Patch left = get_patch(x, quarter_token(thread_index) + 8 * i, 8 * step, lane);
      UNROLLED(j, kOutputs / 16, 4) add_product(sums.matrices[i][j], left, right[j]);
    }
  }
}

inline void add_matrix_term(constant ProductArguments& args,
                            thread const Term& term,
                            Tokens tokens,
                            int first_output,
                            threadgroup uchar* shared,
                            int thread_index,
                            thread Quarter& sums) {
  const Tile x_tile = make_tile(shared, kFormatF32, kTileDepth);
  const Tile weight_tile = make_tile(shared + kTokens * x_tile.stride * 4, term.weights.type.format, kOutputs);
  // A thread stages at most one group of each operand a step. Those with no weights are the first to take x.
  const int output = thread_index % kOutputs;
  const int weight_group = thread_index / kOutputs;
  const int entry = (kThreadgroupThreads - 1 - thread_index) / 2;
  const int x_group = thread_index % 2;
  device const uchar* row = weight_row(args, term, first_output + output);
  device const uchar* inputs = x_row(term, tokens, entry);

  for (int group = 0; has_group(term, group); group += 2) {
    // Loaded before the barrier, so that the wait for memory overlaps the other simdgroups' products.
    Sixteen weights = {};
    Sixteen x = {};
    if (weight_group < 2 && has_group(term, group + weight_group)) {
      weights = load_elements(term.weights.type, row, group + weight_group);
    }
    if (entry < kTokens && has_group(term, group + x_group)) x = load_floats(term.x.type, inputs, group + x_group);

    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (weight_group < 2) put_in_column(weight_tile, 16 * weight_group, output, weights);
    if (entry < kTokens) put_in_row(x_tile, entry, 16 * x_group, x);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (quarter_token(thread_index) < tokens.count) multiply_tiles(x_tile, weight_tile, thread_index, sums);
  }
}

inline void product_matrix(constant ProductArguments& args,
                           thread const Product& product,
                           int first_output,
                           threadgroup uchar* shared,
                           int thread_index) {
  Quarter sums[2];
  UNROLLED(side, 1 + kGated, 2) {
    UNROLLED(i, kTokens / 16, 4) {
      UNROLLED(j, kOutputs / 16, 4) sums[side].matrices[i][j] = as_matrix(float2(0.0F));
    }
    UNROLLED(term, 1 + kLowRank, 2) {
      add_matrix_term(args, product.sides[side].terms[term], product.tokens, first_output, shared, thread_index,
                      sums[side]);
    }
  }

  const int lane = thread_index % kSimdWidth;
  const int entry = quarter_token(thread_index) + patch_row(lane);
  const int output = first_output + quarter_output(thread_index) + patch_column(lane);
  UNROLLED(i, kTokens / 16, 4) {
    UNROLLED(j, kOutputs / 16, 4) {
      const Patch first = as_patch(sums[0].matrices[i][j]);
      const Patch second = kGated ? as_patch(sums[1].matrices[i][j]) : first;
      UNROLLED(e, 2, 2) store_result(args, product, entry + 8 * i, output + 8 * j + e, first[e], second[e]);
    }
  }
}
