#pragma once

#include "backends/cuda/kernel.h"
#include "ops/sample_rule.h"

namespace temper::cuda {

constexpr int kSliceTokens = 128;  // A warp's share of a row.
constexpr int kScanWarps = 8;
constexpr int kDrawThreads = 1024;

struct SampleParams {
  const float* logits;
  const SampleRule* rules;
  const LogitAdjustment* adjustments;
  const uint32_t* masks;
  float* adjusted;  // [rows][slices * kSliceTokens], padded with minus infinity.
  float* maxima;    // [rows][slices]
  int32_t* top_tokens;
  float* logprobs;
  int32_t* out;
  int top_capacity;  // Of a row of top_tokens.
  int vocabulary;
  int slices;
};

Kernel<SampleParams> scan_logits_kernel();  // Grid: rows, by slices over kScanWarps.
Kernel<SampleParams> draw_token_kernel();   // Grid: rows.

}  // namespace temper::cuda
