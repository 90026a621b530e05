#pragma once

#include "ops/op.h"
#include "ops/sample_rule.h"

namespace temper {

constexpr int kMaxTopTokens = 20;

// Draws a token from each row of logits, in llama.cpp's order:
//   1. Adjust the logits, and ban the tokens that the mask lacks. NaN counts as minus infinity.
//   2. Keep the top_k largest.
//   3. Of those, keep the fewest largest whose probability, at temperature 1 and among those kept, reaches top_p.
//   4. Keep those at least min_p times as likely as the best.
//   5. Take the largest logit / temperature + gumbel_noise, the lowest token on a tie.
// Each filter is a threshold on the logit, so equal logits are kept or dropped together.
//
// Log probabilities are the model's own: of the logits as given, before any of these steps. A rule may ask for no more
// top tokens than there are, and what it does not ask for is not written.
struct Sample {
  TEMPER_OPERATOR("sample");

  Value logits;       // F32 [rows, vocabulary]. Left unchanged.
  Value rules;        // I32 [rows, 11]: a SampleRule each.
  Value adjustments;  // I32 [entries, 3]: a LogitAdjustment each.
  Value masks;        // I32 [words]
  Value top_tokens;   // I32 [rows, kMaxTopTokens], written: the likeliest first, and the lowest on a tie.
  Value logprobs;     // F32 [rows, 1 + kMaxTopTokens], written: of the drawn token, and then of those.
  Value out;          // I32 [rows]

  static DType out_dtype() { return DType::I32; }
  Shape out_shape() const { return {logits.rows()}; }
};

}  // namespace temper
