#pragma once

// Matrix times vector. A team of kLanes threads owns kOutputs rows of W for one token: member m takes groups m,
// m + kLanes and so on, and loads its 16 inputs once for all the rows. Short rows take 8 lanes, so that none idles;
// long rows take four simdgroups, so that few outputs still fill the GPU.

#include "backends/metal/shaders/product.h"
#include "backends/metal/shaders/team.h"

inline void add_vector_term(constant ProductArguments& args,
                            thread const Term& term,
                            Tokens tokens,
                            int first_output,
                            int member,
                            thread float4& sums) {
  device const uchar* row = x_row(term, tokens, 0);
  for (int group = member; has_group(term, group); group += kLanes) {
    const Sixteen x = load_floats(term.x.type, row, group);
    const float x_total = total_of(x);
    UNROLLED(i, kOutputs, 4) {
      const Codes codes = load_codes(term.weights.type, weight_row(args, term, first_output + i), group);
      sums[i] = add_group(sums[i], term.weights.type.format, codes, x, x_total);
    }
  }
}

inline void product_vector(constant ProductArguments& args, thread const Product& product, Team team) {
  const int first_output = int(team.index) * kOutputs;
  float4 sums[2] = {};  // For each side, a component an output.
  UNROLLED(side, 1 + kGated, 2) {
    UNROLLED(term, 1 + kLowRank, 2) {
      add_vector_term(args, product.sides[side].terms[term], product.tokens, first_output, team.member, sums[side]);
    }
    sums[side] = team_reduce<FoldSum>(team, sums[side]);
  }
  if (team.member >= kOutputs) return;
  store_result(args, product, 0, first_output + team.member, sums[0][team.member], sums[1][team.member]);
}
