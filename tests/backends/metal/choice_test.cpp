// No Apple GPU has been tuned, so the cost model's choices are the ones that run.

#include <gmock/gmock.h>

#include "dispatch/registry.h"
#include "metal-emu/emulator.h"
#include "ops/attention.h"
#include "ops/delta_net.h"
#include "ops/linear.h"
#include "ops/matmul.h"
#include "ops/plan.h"
#include "ops/reduce.h"
#include "ops/sample.h"
#include "ops/softmax.h"

namespace temper::metal {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::StartsWith;

// Notes the choice and stops the compilation, so that a plan of any size needs no memory.
class Probe final : public Selector {
 public:
  std::optional<Selection> select(const Op& op, Families families) override {
    const auto selection = CostModelSelector().select(op, families);
    choice = selection ? selection->choice.str() : "none";
    for (const Choice& candidate : candidates(op, families)) rivals.emplace_back(candidate.family->name);
    return std::nullopt;
  }

  std::string choice;
  std::vector<std::string> rivals;
};

template <class Make>
Probe probe(RowKind row_kind, const Make& make, const emu::Settings& settings = {}) {
  Plan plan(row_kind);
  plan.add(make([&](const Shape& shape, DType dtype = DType::F32) { return plan.scratch(dtype, shape); }));
  Probe result;
  EXPECT_THROW(emu::open_emulator(settings)->compile(plan, result), Unsupported);
  return result;
}

Probe linear(RowKind row_kind, DType format, int64_t rows, int64_t outputs, int64_t inputs) {
  return probe(row_kind, [&](auto tensor) {
    return Linear{.x = tensor({rows, inputs}), .projections = {{tensor({outputs, inputs}, format)}}};
  });
}

std::string attention(RowKind row_kind, int64_t rows, int64_t key_dim, int64_t value_dim, DType type = DType::F16) {
  const auto make = [&](auto tensor) {
    return Attention{
        .queries = tensor({rows, 32 * key_dim}),
        .cache = {tensor({64, 8, kPageTokens, key_dim}, type), tensor({64, 8, kPageTokens, value_dim}, type)},
        .batch = {tensor({1, 4}, DType::I32), tensor({64}, DType::I32), rows, 4096}};
  };
  return probe(row_kind, make).choice;
}

TEST(MetalChoice, AShallowProductOf512TokensTakesTheMatrixKernel) {
  for (int64_t depth = 32; depth <= 64; ++depth) {
    for (const DType format : {DType::F32, DType::F16, DType::BF16}) {
      for (const int64_t outputs : {576, 4096}) {
        const Probe chosen = linear(RowKind::Prompt, format, 512, outputs, depth);
        EXPECT_THAT(chosen.choice, StartsWith("matrix(")) << depth;
        EXPECT_THAT(chosen.rivals, Contains("batch"));
      }
      const auto matmul = [&](auto tensor) {
        return Matmul{tensor({512, depth}, format), tensor({4096, depth}, format)};
      };
      EXPECT_THAT(probe(RowKind::Prompt, matmul).choice, StartsWith("matrix(")) << depth;
    }
  }
}

TEST(MetalChoice, ProductsGoFromVectorToBatchToMatrix) {
  for (const DType format : {DType::Q4_K, DType::Q8_0, DType::F16}) {
    EXPECT_THAT(linear(RowKind::Prompt, format, 1, 4096, 4096).choice, StartsWith("vector("));
    EXPECT_THAT(linear(RowKind::Prompt, format, 4, 4096, 4096).choice, StartsWith("batch("));
    EXPECT_THAT(linear(RowKind::Prompt, format, 64, 4096, 4096).choice, StartsWith("matrix("));
    EXPECT_THAT(linear(RowKind::Decode, format, 64, 4096, 4096).choice, StartsWith("batch("));
  }
}

TEST(MetalChoice, ShortRowsTakeFewLanesAndLongOnesMany) {
  EXPECT_THAT(linear(RowKind::Prompt, DType::F16, 1, 32768, 128).choice, HasSubstr("lanes=8,"));
  EXPECT_THAT(linear(RowKind::Prompt, DType::F16, 1, 32, 16384).choice, HasSubstr("lanes=128,"));
}

TEST(MetalChoice, AttentionIsTiledForPromptsAtEveryHeadSize) {
  for (const auto& [key_dim, value_dim] :
       {std::pair{32, 32}, {96, 96}, {128, 128}, {192, 128}, {256, 256}, {576, 512}}) {
    for (const DType type : {DType::F16, DType::BF16, DType::Q4_0}) {
      EXPECT_THAT(attention(RowKind::Prompt, 512, key_dim, value_dim, type), StartsWith("tiled("));
      EXPECT_THAT(attention(RowKind::Decode, 4, key_dim, value_dim, type), StartsWith("vector(queries=4"));
    }
  }
  EXPECT_THAT(attention(RowKind::Prompt, 1, 128, 128), StartsWith("vector("));
  EXPECT_EQ(attention(RowKind::Prompt, 1, 72, 72), "none");
}

TEST(MetalChoice, ADeltaNetIsChunkedForPromptsAndRecurrentForDecodeRows) {
  for (const int heads : {16, 32, 48}) {
    const DeltaShape shape{16, heads, 128, 128};
    const auto choice = [&](RowKind row_kind, int64_t rows) {
      const auto make = [&](auto tensor) {
        return DeltaNet{.shape = shape,
                        .x = tensor({rows, shape.columns()}),
                        .taps = tensor({kConvTaps, shape.channels()}),
                        .rate = tensor({heads}),
                        .step_bias = tensor({heads}),
                        .gain = tensor({shape.value_dim}),
                        .sequences = tensor({1, 7}, DType::I32),
                        .max_sequence_rows = rows,
                        .logged = row_kind == RowKind::Decode,
                        .states = tensor({1, shape.state_floats()})};
      };
      return probe(row_kind, make).choice;
    };
    for (const int64_t rows : {64, 512, 4096}) EXPECT_THAT(choice(RowKind::Prompt, rows), StartsWith("chunked("));
    EXPECT_THAT(choice(RowKind::Prompt, 1), StartsWith("recurrent("));
    EXPECT_THAT(choice(RowKind::Decode, kLogRows), StartsWith("recurrent("));
  }
}

TEST(MetalChoice, OneLongRowIsCutIntoPartsAndManyAreNot) {
  for (const int64_t rows : {1, 4096}) {
    const auto softmax = [&](auto tensor) { return Softmax{.x = tensor({rows, 1 << 20})}; };
    const auto reduce = [&](auto tensor) { return Reduce{.x = tensor({rows, 1 << 20}), .axes = {1}}; };
    EXPECT_EQ(probe(RowKind::Prompt, softmax).choice.ends_with("parts=1)"), rows > 1);
    EXPECT_EQ(probe(RowKind::Prompt, reduce).choice.ends_with("parts=1)"), rows > 1);
  }
}

TEST(MetalChoice, RespectsThePipelinesLimitOnThreads) {
  const auto sample = [](auto tensor) {
    return Sample{tensor({1, 128256}),
                  tensor({1, 11}, DType::I32),
                  tensor({1, 3}, DType::I32),
                  tensor({1}, DType::I32),
                  tensor({1, kMaxTopTokens}, DType::I32),
                  tensor({1, 1 + kMaxTopTokens})};
  };
  EXPECT_EQ(probe(RowKind::Decode, sample).choice, "search(lanes=1024)");
  EXPECT_EQ(probe(RowKind::Decode, sample, {.pipeline_threads = 832}).choice, "search(lanes=512)");
}

}  // namespace
}  // namespace temper::metal
