// The parts of the gated delta net that do not depend on its matrices, done for every row at once. Between them runs
// delta_recurrent.metal or delta_chunked.metal. All read kKeyDim and kValueDim.

#include "backends/metal/shaders/delta_net.h"

inline float softplus(float x) { return fmax(x, 0.0F) + log(1.0F + exp(-fabs(x))); }
inline float4 silu(float4 x) { return x / (1.0F + exp(-x)); }
inline float4 four_at(device const float* floats) { return float4(*(device const packed_float4*)floats); }

inline device float* history_at(constant DeltaArguments& args, device float* states, int slot, int position) {
  return states + slot * args.slot_floats + args.history_start + position % kDeltaHistoryRows * args.channels;
}

// Has no rows if `row` is padding.
inline StateRows span_of(constant DeltaArguments& args, device const StateRows* spans, int row) {
  for (int i = 0; i < args.sequences; ++i) {
    const StateRows span = spans[i];
    if (row < span.first_row + span.row_count) return span;
  }
  return {};
}

// The convolution's inputs at a position of this step, or at one of the three before it.
inline device const float* inputs_at(
    constant DeltaArguments& args, StateRows span, device const float* x, device float* states, int position) {
  if (position < span.position) return history_at(args, states, span.from, position);
  return x + long(span.first_row + position - span.position) * args.columns;
}

// A simdgroup convolves one query, key or value head of one row, four channels a lane. A value head also gets its
// `gates`: beta's sigmoid, and the decay.
//
// Grid: runs of heads, rows.
kernel void delta_convolve(constant DeltaArguments& args [[buffer(0)]],
                           device const float* x [[buffer(1)]],
                           device const float* taps [[buffer(2)]],
                           device const float* rates [[buffer(3)]],
                           device const float* step_biases [[buffer(4)]],
                           device const StateRows* spans [[buffer(5)]],
                           device float* states [[buffer(6)]],
                           device float* mixed [[buffer(7)]],
                           device float2* gates [[buffer(8)]],
                           uint2 at [[thread_position_in_grid]]) {
  const int lane = int(at.x) % kSimdWidth;
  const int job = int(at.x) / kSimdWidth;
  const int row = int(at.y);
  const int head = job - 2 * args.key_heads;  // Negative for queries and keys.
  const StateRows span = span_of(args, spans, row);
  if (span.row_count == 0 || head >= args.value_heads) return;
  const int channel = (head < 0 ? job * kKeyDim : value_channel(args, head)) + 4 * lane;
  const bool live = 4 * lane < (head < 0 ? kKeyDim : kValueDim);

  float4 sums = float4(0.0F);
  UNROLLED(tap, kDeltaTaps, kDeltaTaps) {
    const int position = span.position + row - span.first_row - (kDeltaTaps - 1) + tap;
    if (!live || position < 0) continue;
    const float4 inputs = four_at(inputs_at(args, span, x, states, position) + channel);
    sums = fma(four_at(taps + tap * args.channels + channel), inputs, sums);
  }
  sums = silu(sums);
  if (head < 0) {
    sums *= rsqrt(simd_sum(sum_of(sums * sums)) + args.length_epsilon);
    if (job < args.key_heads) sums *= rsqrt(float(kKeyDim));
  } else if (lane == 0) {
    device const float* beta = x + long(row + 1) * args.columns - 2 * args.value_heads + head;
    const float decay = exp(rates[head] * softplus(beta[args.value_heads] + step_biases[head]));
    gates[long(row) * args.value_heads + head] = float2(sigmoid(*beta), decay);
  }
  if (live) *(device float4*)(mixed + long(row) * args.channels + channel) = sums;
}

// Stores the inputs that a later step may convolve. A sequence's first row brings along those from before the step.
inline void keep_inputs(
    constant DeltaArguments& args, StateRows span, device const float* x, device float* states, int own, int first) {
  const int oldest = max(span.position + (args.logged ? 0 : span.row_count) - (kDeltaTaps - 1), 0);
  const bool moves = own == span.position && span.to != span.from;
  for (int position = moves ? oldest : max(own, oldest); position <= own; ++position) {
    device const float* inputs = inputs_at(args, span, x, states, position);
    device float* history = history_at(args, states, span.to, position);
    for (int channel = first; channel < args.channels; channel += args.value_heads * kSimdWidth) {
      history[channel] = inputs[channel];
    }
  }
}

// A simdgroup normalises and gates one value head of one row. Only now, when nothing reads their older entries, are
// the log and the history written.
//
// Grid: runs of heads, rows.
kernel void delta_finish(constant DeltaArguments& args [[buffer(0)]],
                         device const float* x [[buffer(1)]],
                         device const float* mixed [[buffer(2)]],
                         device const float2* gates [[buffer(3)]],
                         device const float* reads [[buffer(4)]],
                         device const float* corrections [[buffer(5)]],
                         device const float* gain [[buffer(6)]],
                         device const StateRows* spans [[buffer(7)]],
                         device float* states [[buffer(8)]],
                         device float* out [[buffer(9)]],
                         uint2 at [[thread_position_in_grid]]) {
  const int head = int(at.x) / kSimdWidth;
  const int column = 4 * (int(at.x) % kSimdWidth);
  const long row = at.y;
  const StateRows span = span_of(args, spans, int(row));
  if (span.row_count == 0 || head >= args.value_heads) return;
  const int position = span.position + int(row) - span.first_row;
  const long index = (row * args.value_heads + head) * kValueDim + column;
  const bool live = column < kValueDim;

  const float4 read = live ? four_at(reads + index) : float4(0.0F);
  const float scale = rsqrt(simd_sum(sum_of(read * read)) / float(kValueDim) + args.epsilon);
  if (live) {
    const float4 z = four_at(x + row * args.columns + args.channels + head * kValueDim + column);
    *(device packed_float4*)(out + index) = read * scale * four_at(gain + column) * silu(z);
  }

  keep_inputs(args, span, x, states, position, int(at.x));
  if (!args.logged) return;
  device float* update = update_at(args, states, span.to, head, position);
  device const float* key = mixed + row * args.channels + key_channel(args, head);
  if (column < kKeyDim) *(device float4*)(update + column) = four_at(key + column);
  if (live) *(device float4*)(update + kKeyDim + column) = four_at(corrections + index);
  if (column == 0) update[kKeyDim + kValueDim] = gates[row * args.value_heads + head].y;
}
