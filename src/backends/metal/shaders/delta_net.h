#pragma once

// Where the gated delta net's kernels find things. A slot's matrices are [value_heads][value_dim][key_dim].

#include "backends/metal/shaders/prelude.h"

inline int key_head_of(constant DeltaArguments& args, int head) {
  return args.grouped ? head / (args.value_heads / args.key_heads) : head % args.key_heads;
}

// One of the value heads that read a key head.
inline int value_head_of(constant DeltaArguments& args, int key_head, int which) {
  return args.grouped ? key_head * (args.value_heads / args.key_heads) + which : which * args.key_heads + key_head;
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
