// The gated delta net, in three dispatches. All that does not depend on the matrices is done for every row at once,
// before and after them, which leaves the recurrence three multiply-adds an element. That is a small part of a layer's
// arithmetic, so prompts take it too, and any row has the bits of a decode row. They read kKeyDim and kValueDim.
//
// A slot's matrices are [value_heads][value_dim][key_dim].

#include "backends/metal/shaders/team.h"
#include "backends/metal/shaders/weights.h"

inline float softplus(float x) { return fmax(x, 0.0F) + log(1.0F + exp(-fabs(x))); }
inline float4 silu(float4 x) { return x / (1.0F + exp(-x)); }
inline float4 four_at(device const float* floats) { return float4(*(device const packed_float4*)floats); }

inline int key_head_of(constant DeltaArguments& args, int head) {
  return args.grouped ? head / (args.value_heads / args.key_heads) : head % args.key_heads;
}

// Where a head starts among a row's channels: queries, then keys, then values.
inline int query_channel(constant DeltaArguments& args, int head) { return key_head_of(args, head) * kKeyDim; }
inline int key_channel(constant DeltaArguments& args, int head) {
  return args.key_heads * kKeyDim + query_channel(args, head);
}
inline int value_channel(constant DeltaArguments& args, int head) {
  return 2 * args.key_heads * kKeyDim + head * kValueDim;
}

// A logged update: the key, the corrections and the decay.
inline device float* update_at(constant DeltaArguments& args, device float* states, int slot, int head, int position) {
  const int entry = head * kDeltaLogRows + position % kDeltaLogRows;
  return states + slot * args.slot_floats + args.log_start + entry * (kKeyDim + kValueDim + 4);
}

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

// Where a thread's part of a matrix starts.
struct Corner {
  int head;
  int row;
  int column;
};

// A thread's part of kOutputs rows of a head's matrix.
struct MatrixPart {
  Sixteen rows[4];
};

inline Sixteen sixteen_at(device const float* floats, bool live) {
  Sixteen result = {};
  if (live) result = *(device const Sixteen*)floats;
  return result;
}

inline float4 times_vector(thread const MatrixPart& part, thread const Sixteen& column) {
  float4 sums = float4(0.0F);
  UNROLLED(i, kOutputs, 4) sums[i] = dot16(part.rows[i], column);
  return reduce_neighbours<FoldSum>(sums);
}

inline float4 outputs_at(device const float* floats) {
  float4 result = float4(0.0F);
  UNROLLED(i, kOutputs, 4) result[i] = floats[i];
  return result;
}

inline void apply_update(thread MatrixPart& part, thread const Sixteen& key, float4 corrections, float decay) {
  UNROLLED(i, kOutputs, 4) {
    UNROLLED(j, 4, 4) part.rows[i].parts[j] = fma(key.parts[j], float4(corrections[i]), part.rows[i].parts[j] * decay);
  }
}

// Applies the updates that slot `slot` logged from position `first` up to `end`.
inline void replay(constant DeltaArguments& args,
                   device float* states,
                   int slot,
                   int first,
                   int end,
                   Corner corner,
                   thread MatrixPart& part) {
  for (int position = first; position < end; ++position) {
    device const float* update = update_at(args, states, slot, corner.head, position);
    const Sixteen key = sixteen_at(update + corner.column, corner.column < kKeyDim);
    apply_update(part, key, outputs_at(update + kKeyDim + corner.row), update[kKeyDim + kValueDim]);
  }
}

// The rows of a matrix do not meet, so each stays in the registers of a team of 8 lanes, 16 columns a lane, through
// all of a sequence's rows. A team has kOutputs of them. It writes `reads`, which is S^T q, and `corrections`.
//
// Grid: simdgroups over the rows of all heads' matrices, sequences.
kernel void delta_recur(constant DeltaArguments& args [[buffer(0)]],
                        device const float* mixed [[buffer(1)]],
                        device const float2* gates [[buffer(2)]],
                        device const StateRows* spans [[buffer(3)]],
                        device float* states [[buffer(4)]],
                        device float* reads [[buffer(5)]],
                        device float* corrections [[buffer(6)]],
                        uint2 at [[thread_position_in_grid]]) {
  const StateRows span = spans[at.y];
  const int values = args.value_heads * kValueDim;
  const int value = int(at.x) / kLanes * kOutputs;  // Among all heads' values.
  if (span.row_count == 0 || value >= values) return;
  const int head = value / kValueDim;
  const int column = 16 * (int(at.x) % kLanes);
  const Corner corner = {head, value % kValueDim, column};
  const bool live = column < kKeyDim;
  device const float* source = states + span.from * args.slot_floats + value * kKeyDim + column;
  device Sixteen* target = (device Sixteen*)(states + span.to * args.slot_floats + value * kKeyDim + column);

  MatrixPart part;
  UNROLLED(i, kOutputs, 4) part.rows[i] = sixteen_at(source + i * kKeyDim, live && span.stored > 0);
  replay(args, states, span.from, span.stored, span.settled, corner, part);
  if (live && args.logged && (span.settled > span.stored || span.to != span.from)) {
    UNROLLED(i, kOutputs, 4) target[i * kKeyDim / 16] = part.rows[i];
  }
  replay(args, states, span.from, span.settled, span.position, corner, part);

  const int queries = query_channel(args, head) + column;
  const int keys = key_channel(args, head) + column;
  for (int step = 0; step < span.row_count; ++step) {
    const long row = span.first_row + step;
    device const float* channels = mixed + row * args.channels;
    const Sixteen query = sixteen_at(channels + queries, live);
    const Sixteen key = sixteen_at(channels + keys, live);
    const float4 wanted = outputs_at(channels + value_channel(args, 0) + value);
    const float2 gate = gates[row * args.value_heads + head];

    const float4 correction = gate.x * (wanted - gate.y * times_vector(part, key));
    apply_update(part, key, correction, gate.y);
    const float4 read = times_vector(part, query);
    if (column > 0) continue;
    UNROLLED(i, kOutputs, 4) {
      reads[row * values + value + i] = read[i];
      if (args.logged) corrections[row * values + value + i] = correction[i];
    }
  }
  if (live && !args.logged) {
    UNROLLED(i, kOutputs, 4) target[i * kKeyDim / 16] = part.rows[i];
  }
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
