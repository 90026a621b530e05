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
                           thread float4* sums) {
  for (int group = member; has_group(term, group); group += kLanes) {
    Codes codes[4];
    UNROLLED(i, kOutputs, 4) codes[i] = load_codes(term.weights.type, weight_row(args, term, first_output + i), group);
    UNROLLED(t, kTokens, 8) {
      if (t >= tokens.count) continue;
      const Sixteen x = load_x(args, term, token_at(tokens, t), group);
      const float x_total = total_of(x);
      UNROLLED(i, kOutputs, 4) sums[t][i] = add_group(sums[t][i], term.weights.type.format, codes[i], x, x_total);
    }
  }
}

inline void product_batch(constant ProductArguments& args, thread const Product& product, Team team) {
  const int first_output = int(team.index) * kOutputs;
  float4 sums[2][8] = {};  // For each side and token, a component an output.
  UNROLLED(side, 1 + kGated, 2) {
    UNROLLED(term, 1 + kLowRank, 2) {
      add_batch_term(args, product.sides[side].terms[term], product.tokens, first_output, team.member, sums[side]);
    }
    UNROLLED(t, kTokens, 8) {
      if (t < product.tokens.count) sums[side][t] = team_reduce<FoldSum>(team, sums[side][t]);
    }
  }
  if (team.member >= kOutputs) return;
  UNROLLED(t, kTokens, 8) {
    store_result(args, product, t, first_output + team.member, sums[0][t][team.member], sums[1][t][team.member]);
  }
}
