#pragma once

// What the three ways to form x W^T share. A product has one side, or two if it is gated. A side is a sum of terms:
// x W^T, and with an adapter a second of the same form, which carries on in the same accumulators.

#include "backends/metal/shaders/weights.h"

// The tokens that a threadgroup owns.
struct Tokens {
  device const int* order;  // Picks, sorted by expert, where they have been grouped.
  int first;
  int count;
};

// Entries past the end read as the last, and so do rows of W: a partial tile needs no branch until it is stored.
inline int token_at(Tokens tokens, int entry) {
  const int index = tokens.first + min(entry, tokens.count - 1);
  return kRouted && kMode != kProductVector ? tokens.order[index] : index;
}

struct Matrix {
  device const uchar* bytes;
  long row_bytes;
  RowType type;
};

inline Matrix float_matrix(device const uchar* bytes, RowType type) {
  return {bytes, long(type.width) * element_bytes(type.format), type};
}

struct Term {
  Matrix x;
  Matrix weights;
};

struct Side {
  Term terms[2];  // The second is there with kLowRank.
  device const float* bias;
};

struct Product {
  Tokens tokens;
  Side sides[2];
  device const float* gains;
  device const float* residual;
  device uchar* out;
};

inline bool has_group(thread const Term& term, int group) { return 16 * group < term.x.type.width; }

inline device const uchar* x_row(thread const Term& term, Tokens tokens, int entry) {
  const int token = token_at(tokens, entry);
  return term.x.bytes + (kSharing > 1 ? token / kSharing : token) * term.x.row_bytes;
}

inline device const uchar* weight_row(constant ProductArguments& args, thread const Term& term, int output) {
  return term.weights.bytes + min(output, args.outputs - 1) * term.weights.row_bytes;
}

inline float total_of(thread const Sixteen& x) { return sum_of((x.parts[0] + x.parts[1]) + (x.parts[2] + x.parts[3])); }

// One step of a decode row's arithmetic. Scale and offset apply to the group's sums, not to each weight.
HOT float add_group(float sum, int format, thread const Codes& weights, thread const Sixteen& x, float x_total) {
  sum = fma(weights.scale, dot16(weights.codes, x), sum);
  return has_offset(format) ? fma(weights.offset, x_total, sum) : sum;
}

inline void store_result(constant ProductArguments& args,
                         thread const Product& product,
                         int entry,
                         int output,
                         float sum,
                         float second_sum) {
  if (entry >= product.tokens.count || output >= args.outputs) return;
  const long row = token_at(product.tokens, entry);
  if (args.gain_stride > 0) {
    const float gain = product.gains[row * args.gain_stride + output];
    sum = gain == 0.0F ? 0.0F : sum * gain;
  }
  if (args.has_bias[0]) sum += product.sides[0].bias[output];
  if (kGated) {
    if (args.has_bias[1]) second_sum += product.sides[1].bias[output];
    sum = sum / (1.0F + exp(-sum)) * second_sum;
  }
  const long index = row * args.out_stride + output;
  if (args.has_residual) sum += product.residual[index];
  store1(kOutputFormat, product.out, index, sum);
}
