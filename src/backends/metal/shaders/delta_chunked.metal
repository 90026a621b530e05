// The gated delta net's matrices for prompts, kTokens rows at a time, on simdgroup matrices in f32. With S as it stands
// before a chunk, and Q, K and V the chunk's rows:
//
//   U     = T (V - diag(g) K S), the corrections
//   reads = diag(g) Q S + M U
//   S     = g[last] S + K^T diag(D[last]) U
//
// D[i][j] is the product of the decays of rows j + 1 to i, or 0 for i < j, and g[i] that of rows 0 to i. The triangles
// T = D * ((I + diag(beta) below_diagonal(K K^T))^-1 diag(beta)) and M = D * (Q K^T), where * is by elements, do not
// depend on S, so all chunks prepare theirs at once. Decays are only ever multiplied: none can overflow or cancel.
//
// Chunks are short because an Apple GPU multiplies matrices on its ordinary arithmetic units, where larger triangles
// would only be more work.

#include "backends/metal/shaders/delta_net.h"
#include "backends/metal/shaders/tile.h"

// A lane's patches of two matrices, interleaved. A sum may take its terms in any order, so the two matrices that cover
// 16 keys are the even keys and the odd ones: then one wide load serves both.
using Twins = float4;

inline Patch twin(Twins twins, int which) { return float2(twins[which], twins[which + 2]); }

// In a short chunk the last row stands in for the missing ones. They come later, so they reach no row's result.
struct Chunk {
  int first_row;
  int count;
};

inline Chunk chunk_at(StateRows span, int first) {
  return {span.first_row + first, min(span.row_count - first, int(kTokens))};
}

inline long row_of(Chunk chunk, int index) { return chunk.first_row + min(index, chunk.count - 1); }

// Fills the lower triangle of `products`, [kTokens][kTokens] pairs: a key's product with a key, and a query's.
inline void multiply_by_keys(
    constant DeltaArguments& args, device const float* queries, Chunk chunk, int lane, threadgroup Twins* products) {
  device const float* keys = queries + args.key_heads * kKeyDim;
  UNROLLED(i, kTokens / 8, 2) {
    UNROLLED(j, i + 1, 2) {
      const long left = row_of(chunk, 8 * i + patch_row(lane)) * args.channels + 2 * patch_column(lane);
      long right[2];
      UNROLLED(e, 2, 2) right[e] = row_of(chunk, 8 * j + patch_column(lane) + e) * args.channels + 2 * patch_row(lane);

      simdgroup_float8x8 of_keys = as_matrix(float2(0.0F));
      simdgroup_float8x8 of_queries = as_matrix(float2(0.0F));
      UNROLLED(group, kKeyDim / 16, 8) {
        const Twins key = *(device const Twins*)(keys + left + 16 * group);
        const Twins query = *(device const Twins*)(queries + left + 16 * group);
        const Twins turned = float4(*(device const float2*)(keys + right[0] + 16 * group),
                                    *(device const float2*)(keys + right[1] + 16 * group));
        UNROLLED(odd, 2, 2) {
          add_product(of_keys, twin(key, odd), twin(turned, odd));
          add_product(of_queries, twin(query, odd), twin(turned, odd));
        }
      }
      const Patch first = as_patch(of_keys);
      const Patch second = as_patch(of_queries);
      const int pair = (8 * i + patch_row(lane)) * kTokens + 8 * j + patch_column(lane);
      products[pair / 2] = float4(first.x, second.x, first.y, second.y);
    }
  }
}

// A simdgroup prepares one chunk of one key head. The products serve all of its value heads, and then a lane takes one
// column of one value head's triangles, by forward substitution in its registers.
//
// `triangles` is [rows][value_heads][kTokens] pairs of T and M, and `decays` [rows][value_heads] pairs of g and
// D[last].
//
// Grid: chunks, key heads, sequences.
kernel void delta_prepare(constant DeltaArguments& args [[buffer(0)]],
                          device const float* mixed [[buffer(1)]],
                          device const float2* gates [[buffer(2)]],
                          device const StateRows* spans [[buffer(3)]],
                          device float2* triangles [[buffer(4)]],
                          device float2* decays [[buffer(5)]],
                          threadgroup uchar* shared [[threadgroup(0)]],
                          uint3 block [[threadgroup_position_in_grid]],
                          uint lane [[thread_index_in_threadgroup]]) {
  const Chunk chunk = chunk_at(spans[block.z], int(block.x) * kTokens);
  if (chunk.count <= 0) return;
  multiply_by_keys(args, mixed + int(block.y) * kKeyDim, chunk, int(lane), (threadgroup Twins*)shared);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  threadgroup const float2* products = (threadgroup const float2*)shared;

  const int column = int(lane) % kTokens;
  for (int which = int(lane) / kTokens; which < args.value_heads / args.key_heads; which += kSimdWidth / kTokens) {
    const int head = value_head_of(args, int(block.y), which);
    float solved[16];
    float until_column = 1.0F;  // Decays.
    float since_column = 1.0F;
    UNROLLED(i, kTokens, 16) {
      if (i >= chunk.count) continue;
      const long entry = row_of(chunk, i) * args.value_heads + head;
      const float2 gate = gates[entry];
      float error = i == column ? 1.0F : 0.0F;
      UNROLLED(j, i, 16) error = fma(-products[i * kTokens + j].x, solved[j], error);
      solved[i] = gate.x * error;

      float2 pair = float2(0.0F);
      if (i <= column) until_column *= gate.y;
      if (i > column) since_column *= gate.y;
      if (i >= column) pair = since_column * float2(solved[i], products[i * kTokens + column].y);
      triangles[entry * kTokens + column] = pair;
    }
    if (column < chunk.count)
      decays[row_of(chunk, column) * args.value_heads + head] = float2(until_column, since_column);
  }
}

// A simdgroup's kOutputs columns of S: [group of 16 keys][even or odd keys][8 values].
struct Strip {
  simdgroup_float8x8 matrices[8][2][2];
};

// The same columns of a chunk's rows: [8 rows][8 values].
struct StripRows {
  simdgroup_float8x8 matrices[2][2];
};

// The first of a lane's values within its head, and of its keys. Its others are at + 1, and at multiples of 8 and
// of 16.
struct Cell {
  int head;
  int value;
  int key;
};

inline long matrix_index(constant DeltaArguments& args, int slot, Cell cell) {
  return slot * args.slot_floats + (cell.head * kValueDim + cell.value) * kKeyDim + cell.key;
}

// Brings S to the sequence's position, with the arithmetic that delta_recur gives a logged update.
inline void load_strip(
    constant DeltaArguments& args, device float* states, StateRows span, Cell cell, thread Strip& strip) {
  device const float2* source = (device const float2*)(states + matrix_index(args, span.from, cell));
  UNROLLED(group, kKeyDim / 16, 8) {
    UNROLLED(v, kOutputs / 8, 2) {
      device const float2* pair = source + 4 * v * kKeyDim + 8 * group;
      Twins cells = span.stored > 0 ? float4(pair[0], pair[kKeyDim / 2]) : float4(0.0F);
      for (int position = span.stored; position < span.position; ++position) {
        device const float* update = update_at(args, states, span.from, cell.head, position);
        const float2 key = *(device const float2*)(update + 16 * group + cell.key);
        const float2 correction = *(device const float2*)(update + kKeyDim + 8 * v + cell.value);
        cells = fma(float4(key, key), correction.xxyy, cells * update[kKeyDim + kValueDim]);
      }
      UNROLLED(odd, 2, 2) strip.matrices[group][odd][v] = as_matrix(twin(cells, odd));
    }
  }
}

inline void store_strip(thread Strip& strip, device float2* target) {
  UNROLLED(group, kKeyDim / 16, 8) {
    UNROLLED(v, kOutputs / 8, 2) {
      const Patch even = as_patch(strip.matrices[group][0][v]);
      const Patch odd = as_patch(strip.matrices[group][1][v]);
      UNROLLED(e, 2, 2) target[(8 * v + e) * kKeyDim / 2 + 8 * group] = float2(even[e], odd[e]);
    }
  }
}

// Copies a chunk's keys to the tile's first kTokens rows, and its queries to the next.
inline void stage_chunk(
    constant DeltaArguments& args, device const float* mixed, int head, Chunk chunk, Tile tile, int thread_index) {
  const int groups = kKeyDim / 16;
  const int threads = kSimdgroups * kSimdWidth;
  const int turns = (2 * kTokens * groups + threads - 1) / threads;
  // Loaded before the barrier, so that the wait for memory overlaps the other simdgroups' products.
  Sixteen loaded[2];
  UNROLLED(turn, turns, 2) {
    const int job = turn * threads + thread_index;
    const int channel = job / groups < kTokens ? key_channel(args, head) : query_channel(args, head);
    loaded[turn] = ((device const Sixteen*)(mixed + row_of(chunk, job / groups % kTokens) * args.channels +
                                            channel))[job % groups];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  UNROLLED(turn, turns, 2) {
    const int job = turn * threads + thread_index;
    if (job / groups < 2 * kTokens) put_in_row(tile, job / groups, job % groups * 16, loaded[turn]);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// sums = (the tile's kTokens rows from `first`) S
HOT void times_strip(Tile tile, int first, thread Strip& strip, int lane, thread StripRows& sums) {
  threadgroup const Twins* rows = (threadgroup const Twins*)tile.bytes + patch_column(lane) / 2;
  UNROLLED(i, kTokens / 8, 2) {
    UNROLLED(v, kOutputs / 8, 2) sums.matrices[i][v] = as_matrix(float2(0.0F));
  }
  UNROLLED(group, kKeyDim / 16, 8) {
    UNROLLED(i, kTokens / 8, 2) {
      const Twins left = rows[(first + 8 * i + patch_row(lane)) * (tile.stride / 4) + 4 * group];
      UNROLLED(odd, 2, 2) {
        UNROLLED(v, kOutputs / 8, 2) {
          add_product(sums.matrices[i][v], twin(left, odd), as_patch(strip.matrices[group][odd][v]));
        }
      }
    }
  }
}

// S = decay S + K^T updates
HOT void update_strip(thread Strip& strip, float decay, Tile tile, thread StripRows& updates, int lane) {
  threadgroup const float2* keys = (threadgroup const float2*)tile.bytes + patch_row(lane);
  UNROLLED(group, kKeyDim / 16, 8) {
    UNROLLED(i, kTokens / 8, 2) {
      threadgroup const float2* pair = keys + (8 * i + patch_column(lane)) * (tile.stride / 2) + 8 * group;
      const Twins turned = float4(pair[0], pair[tile.stride / 2]);
      UNROLLED(odd, 2, 2) {
        UNROLLED(v, kOutputs / 8, 2) {
          thread simdgroup_float8x8& cells = strip.matrices[group][odd][v];
          if (i == 0) cells = as_matrix(as_patch(cells) * decay);
          add_product(cells, twin(turned, odd), as_patch(updates.matrices[i][v]));
        }
      }
    }
  }
}

// The columns of S never meet, so a simdgroup keeps kOutputs of them in its registers through all of a sequence's
// chunks. A threadgroup's kSimdgroups share only the chunk's keys and queries. It writes `reads`, which is S^T q.
//
// Grid: runs of a head's values, value heads, sequences.
kernel void delta_scan(constant DeltaArguments& args [[buffer(0)]],
                       device const float* mixed [[buffer(1)]],
                       device const float4* triangles [[buffer(2)]],
                       device const float2* decays [[buffer(3)]],
                       device const StateRows* spans [[buffer(4)]],
                       device float* states [[buffer(5)]],
                       device float* reads [[buffer(6)]],
                       threadgroup uchar* shared [[threadgroup(0)]],
                       uint3 block [[threadgroup_position_in_grid]],
                       uint thread_index [[thread_index_in_threadgroup]]) {
  const StateRows span = spans[block.z];
  if (span.row_count == 0) return;
  const int lane = int(thread_index) % kSimdWidth;
  const int first_value = (int(block.x) * kSimdgroups + int(thread_index) / kSimdWidth) * kOutputs;
  const bool live = first_value < kValueDim;  // Otherwise it only helps to stage.
  const Cell cell = {int(block.y), first_value + patch_column(lane), 2 * patch_row(lane)};
  const Tile tile = make_tile(shared, kFormatF32, kKeyDim);

  Strip strip;
  if (live) load_strip(args, states, span, cell, strip);
  for (int first = 0; first < span.row_count; first += kTokens) {
    const Chunk chunk = chunk_at(span, first);
    stage_chunk(args, mixed, cell.head, chunk, tile, int(thread_index));
    if (!live) continue;
    StripRows predicted;
    StripRows remembered;
    times_strip(tile, 0, strip, lane, predicted);
    times_strip(tile, kTokens, strip, lane, remembered);

    StripRows updates;
    Patch errors[2][2];
    Patch corrections[2][2];
    UNROLLED(i, kTokens / 8, 2) {
      const long row = row_of(chunk, 8 * i + patch_row(lane));
      const bool exists = 8 * i + patch_row(lane) < chunk.count;
      const long entry = row * args.value_heads + cell.head;
      const float2 decay = decays[entry];
      device const Twins* triangle = triangles + (entry * kTokens + patch_column(lane)) / 2;
      device const Patch* values =
          (device const Patch*)(mixed + row * args.channels + value_channel(args, cell.head) + cell.value);
      device Patch* target = (device Patch*)(reads + entry * kValueDim + cell.value);
      UNROLLED(v, kOutputs / 8, 2) {
        errors[i][v] = values[4 * v] - decay.x * as_patch(predicted.matrices[i][v]);
        simdgroup_float8x8 sums = as_matrix(float2(0.0F));
        UNROLLED(j, i + 1, 2) add_product(sums, twin(triangle[4 * j], 0), errors[j][v]);
        corrections[i][v] = as_patch(sums);
        updates.matrices[i][v] = as_matrix(exists ? decay.y * corrections[i][v] : float2(0.0F));

        sums = as_matrix(decay.x * as_patch(remembered.matrices[i][v]));
        UNROLLED(j, i + 1, 2) add_product(sums, twin(triangle[4 * j], 1), corrections[j][v]);
        const Patch read = as_patch(sums);
        if (exists) target[4 * v] = read;
      }
    }
    update_strip(strip, decays[row_of(chunk, kTokens - 1) * args.value_heads + cell.head].x, tile, updates, lane);
  }
  if (live) store_strip(strip, (device float2*)(states + matrix_index(args, span.to, cell)));
}
