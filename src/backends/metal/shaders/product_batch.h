#pragma once

// A few tokens at once. A team owns kOutputs rows of W for kTokens tokens, and decodes each group of weights once for
// all of them. Each sum is formed exactly as product_vector forms it, so a decode row has the same bits in both.

#include "backends/metal/shaders/product.h"
#include "backends/metal/shaders/team.h"

inline void add_batch_term(constant ProductArguments& args,
                           thread const Term& term,
                           Tokens tokens,
                           int first_output,
                           int member,
                           thread float (*sums)[4]) {
  device const uchar* rows[8];  // Found here: the compiler may not move a load out of the branch below.
  UNROLLED(t, kTokens, 8) rows[t] = x_row(term, tokens, t);
  for (int group = member; has_group(term, group); group += kLanes) {
    Codes codes[4];
    UNROLLED(i, kOutputs, 4) codes[i] = load_codes(term.weights.type, weight_row(args, term, first_output + i), group);
    UNROLLED(t, kTokens, 8) {
      if (t >= tokens.count) continue;
      const Sixteen x = load_floats(term.x.type, rows[t], group);
      const float x_total = total_of(x);
      UNROLLED(i, kOutputs, 4) sums[t][i] = add_group(sums[t][i], term.weights.type.format, codes[i], x, x_total);
    }
  }
}

inline void product_batch(constant ProductArguments& args, thread const Product& product, Team team) {
  const int first_output = int(team.index) * kOutputs;
  float4 own[2] = {};  // For each side, a component an output. Member t stores token t.
  UNROLLED(side, 1 + kGated, 2) {
    float sums[8][4] = {};  // For each token and output.
    UNROLLED(term, 1 + kLowRank, 2) {
      add_batch_term(args, product.sides[side].terms[term], product.tokens, first_output, team.member, sums);
    }
    UNROLLED(t, kTokens, 8) {
      if (t >= product.tokens.count) continue;
      const float4 total = reduce_neighbours<FoldSum>(float4(sums[t][0], sums[t][1], sums[t][2], sums[t][3]));
      if (t == team.member % kSimdWidth) own[side] = total;
    }
    own[side] = reduce_simdgroups<FoldSum>(team, own[side], kTokens);
  }
  if (team.member >= kTokens) return;
  UNROLLED(i, kOutputs, 4) store_result(args, product, team.member, first_output + i, own[0][i], own[1][i]);
}
