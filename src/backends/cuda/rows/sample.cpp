#include "ops/sample.h"

#include "backends/cuda/families.h"
#include "backends/cuda/rows/sample_params.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

void record(Builder& builder, const Op& op, const Config& /*config*/) {
  const auto& sample = op.as<Sample>();
  const int64_t rows = sample.logits.rows();
  const auto vocabulary = static_cast<int>(sample.logits.columns());
  const int slices = ceil_div(vocabulary, kSliceTokens);
  const SampleParams params{.logits = builder.address<float>(sample.logits),
                            .rules = builder.address<SampleRule>(sample.rules),
                            .adjustments = builder.address<LogitAdjustment>(sample.adjustments),
                            .masks = builder.address<uint32_t>(sample.masks),
                            .adjusted = builder.workspace<float>(rows * slices * kSliceTokens),
                            .maxima = builder.workspace<float>(rows * slices),
                            .top_tokens = builder.address<int32_t>(sample.top_tokens),
                            .logprobs = builder.address<float>(sample.logprobs),
                            .out = builder.address<int32_t>(sample.out),
                            .top_capacity = kMaxTopTokens,
                            .vocabulary = vocabulary,
                            .slices = slices};
  builder.launch(scan_logits_kernel(), {blocks(rows, ceil_div(slices, kScanWarps)), kScanWarps * kWarpLanes}, params);
  builder.launch(draw_token_kernel(), {blocks(rows), kDrawThreads}, params);
}

}  // namespace

void add_sample(Kernels& kernels, const Gpu& /*gpu*/) {
  kernels.add({.op = Sample::kName, .name = "select", .version = 2}, record);
}

}  // namespace temper::cuda
