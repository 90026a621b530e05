// The gated delta net's matrices, a row at a time: for decode rows, and for prompts too short to fill a chunk.

#include "backends/metal/shaders/delta_net.h"
#include "backends/metal/shaders/team.h"
#include "backends/metal/shaders/weights.h"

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
