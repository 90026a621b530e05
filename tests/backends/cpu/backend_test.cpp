#include "backends/cpu/backend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

#include "backends/cpu/isa.h"
#include "ops/attention.h"
#include "ops/delta_net.h"
#include "ops/gather.h"
#include "ops/linear.h"
#include "ops/rope_store.h"
#include "quant/codec.h"
#include "tuner/checker.h"
#include "tuner/forcing_selector.h"

namespace temper::cpu {
namespace {

using Floats = std::vector<float>;

Floats random_floats(int64_t count, uint64_t seed) {
  Floats values(count);
  fill_random_weights(DType::F32, std::as_writable_bytes(std::span(values)), 1, seed);
  return values;
}

Weight random_weight(DType dtype, const Shape& shape) {
  std::vector<std::byte> bytes(size_bytes(dtype, shape.elements()));
  fill_random_weights(dtype, bytes, 0.05F, 1);
  return make_weight("weight", dtype, shape, std::move(bytes));
}

// A plan with its inputs and one output.
struct Bench {
  explicit Bench(Backend& device) : backend(device) {}

  template <class T>
  Value input(const std::vector<T>& values, const Shape& shape) {
    const auto buffer = backend.allocate(values.size() * sizeof(T));
    buffer->write(0, std::as_bytes(std::span(values)));
    return plan.bind(buffer, 0, std::is_same_v<T, float> ? DType::F32 : DType::I32, shape);
  }

  Value zeros(DType dtype, const Shape& shape) {
    return plan.bind(backend.allocate(size_bytes(dtype, shape.elements())), 0, dtype, shape);
  }

  template <class T>
  void add_last(T op) {
    out = op.out = zeros(DType::F32, op.out_shape());
    plan.add(op);
  }

  Floats run(Program& program) const {
    program.run();
    Floats result(out.shape.elements());
    plan.tensor(out).buffer->read(0, std::as_writable_bytes(std::span(result)));
    return result;
  }

  std::unique_ptr<Program> compile(Selector&& selector = CostModelSelector()) {
    return backend.compile(plan, selector);
  }
  Floats run() { return run(*compile()); }

  // Expects every configuration of the last operator to end its result with `expected`.
  void expect_all_end_with(const Floats& expected) {
    ForcingSelector selector(plan.ops().back().name());
    do {
      const Floats result = run(*backend.compile(plan, selector));
      EXPECT_TRUE(std::ranges::equal(expected, std::span(result).last(expected.size()))) << selector.str();
    } while (selector.advance());
  }

  Backend& backend;
  Plan plan{RowKind::Prompt};
  Value out;
};

class EachIsa : public testing::TestWithParam<const Kernels*> {
 protected:
  static DeviceOptions options(int threads) { return {.threads = threads, .pose_as = GetParam()->name}; }
};

INSTANTIATE_TEST_SUITE_P(Cpu, EachIsa, testing::ValuesIn(runnable_kernels()),
                         [](const auto& isa) { return std::string(isa.param->name); });

TEST_P(EachIsa, MatchesTheReferences) {
  CpuBackend backend(options(3));
  int passed = 0;
  check(backend, check_cases({.quick = true}), 1, [&](const Case& source, const CheckResult& result) {
    passed += result.verdict == Verdict::Passed;
    EXPECT_NE(result.verdict, Verdict::Failed) << source.title() << ": " << testing::PrintToString(result.notes);
  });
  EXPECT_GT(passed, 1000);
}

TEST_P(EachIsa, APromptRowOfAProductIgnoresNeighboursThreadsAndLayout) {
  constexpr int64_t kInputs = 768;
  constexpr int64_t kRows = 67;
  CpuBackend alone(options(1));
  CpuBackend packed(options(3));
  CpuBackend unpacked(options(2));
  unpacked.hold_weights(HostDevice::Weights::InFile);
  const Floats x = random_floats(kRows * kInputs, 2);
  for (const DTypeInfo& type : all_dtypes()) {
    if (type.dtype == DType::I32) continue;
    SCOPED_TRACE(type.name);
    const Weight weight = random_weight(type.dtype, {37, kInputs});
    const auto last_rows = [&](Backend& backend, int64_t rows) {
      Bench bench(backend);
      bench.add_last(Linear{.x = bench.input(Floats(x.end() - rows * kInputs, x.end()), {rows, kInputs}),
                            .projections = {{bench.plan.weight(weight)}}});
      return bench;
    };
    const Floats expected = last_rows(alone, 1).run();
    last_rows(packed, kRows).expect_all_end_with(expected);
    last_rows(unpacked, 6).expect_all_end_with(expected);
  }
}

TEST_P(EachIsa, APromptRowOfAttentionIgnoresNeighboursAndThreads) {
  constexpr int kLength = 1100;
  constexpr int kPages = 18;
  constexpr int kDim = 32;
  constexpr int kWidth = 3 * kDim;
  const Floats heads = random_floats(kLength * kWidth, 3);
  std::vector<int32_t> counting(kLength);
  std::iota(counting.begin(), counting.end(), 0);
  const auto last_rows = [&](Backend& backend, int rows, int window) {
    Bench bench(backend);
    const KvCache cache{bench.zeros(DType::F16, {kPages, 1, kPageTokens, kDim}),
                        bench.zeros(DType::Q8_0, {kPages, 1, kPageTokens, kDim})};
    const Value all = bench.input(heads, {kLength, kWidth});
    const Value positions = bench.input(counting, {kLength});
    bench.plan.add(RopeStore{.queries = all,
                             .keys = all.slice_columns(0, kDim),
                             .values = all.slice_columns(kDim, kDim),
                             .rope = {bench.input(Floats{0.5F}, {1})},
                             .positions = positions,
                             .slots = positions,
                             .cache = cache});
    bench.add_last(Attention{.queries = bench.input(Floats(heads.end() - rows * kWidth, heads.end()), {rows, kWidth}),
                             .cache = cache,
                             .batch = {bench.input(std::vector{0, rows, kLength, 0}, {1, 4}), positions, rows, kLength},
                             .scale = 0.2F,
                             .window = window});
    return bench;
  };
  CpuBackend alone(options(1));
  CpuBackend together(options(3));
  for (const int window : {0, 70, 580}) {
    last_rows(together, 101, window).expect_all_end_with(last_rows(alone, 1, window).run());
  }
}

TEST_P(EachIsa, TheDeltaNetIgnoresWhereAPromptIsCut) {
  constexpr DeltaShape kShape{.key_heads = 1, .value_heads = 2, .key_dim = 32, .value_dim = 48};
  constexpr int kColumns = kShape.columns();
  const Floats x = random_floats(80 * kColumns, 7);
  // The results of all steps. A negative count is of decode rows. With `moves`, each step takes the other slot.
  const auto run = [&](int threads, bool moves, const std::vector<int>& steps) {
    CpuBackend backend(options(threads));
    const auto states = backend.allocate(2 * size_bytes(DType::F32, kShape.state_floats()));
    Floats results;
    int position = 0;
    int stored = 0;
    int slot = 0;
    for (const int step : steps) {
      const int rows = std::abs(step);
      const int from = std::exchange(slot, moves ? 1 - slot : slot);
      Bench bench(backend);
      bench.plan = Plan(step < 0 ? RowKind::Decode : RowKind::Prompt);
      bench.add_last(DeltaNet{
          .shape = kShape,
          .x = bench.input(Floats(&x[position * kColumns], &x[(position + rows) * kColumns]), {rows, kColumns}),
          .taps = bench.input(random_floats(kConvTaps * kShape.channels(), 8), {kConvTaps, kShape.channels()}),
          .rate = bench.input(Floats{-0.01F, -0.5F}, {2}),
          .step_bias = bench.input(Floats(2), {2}),
          .gain = bench.input(Floats(kShape.value_dim, 1), {kShape.value_dim}),
          .sequences = bench.input(std::vector{0, rows, position, stored, position, from, slot}, {1, 7}),
          .max_sequence_rows = rows,
          .logged = step < 0,
          .states = bench.plan.bind(states, 0, DType::F32, {2, kShape.state_floats()})});
      std::ranges::copy(bench.run(), std::back_inserter(results));
      stored = step < 0 ? position : position + rows;
      position += rows;
    }
    return results;
  };
  const Floats expected = run(1, false, {45, -3, 21, -1});
  EXPECT_NE(expected.back(), 0);
  for (const bool moves : {false, true}) {
    EXPECT_EQ(run(3, moves, {1, 1, 5, 1, 8, 3, 17, 9, -1, -2, 2, 19, -1}), expected);
    EXPECT_EQ(run(2, moves, {44, 1, -3, 8, 8, 5, -1}), expected);
  }
}

// Sums of extreme codes and activations are where 16 bits would overflow.
TEST_P(EachIsa, ExtremeCodesDoNotOverflow) {
  constexpr int64_t kInputs = 256;
  CpuBackend backend(options(1));
  for (const DTypeInfo& type : all_dtypes()) {
    if (!is_quantized(type.dtype)) continue;
    // Blocks of one repeated byte, for those bytes that make finite scales.
    for (const int fill : {0x00, 0x0F, 0x3F, 0x77, 0x7B, 0x80, 0x88, 0xF0, 0xFB}) {
      const std::vector bytes(size_bytes(type.dtype, kInputs), static_cast<std::byte>(fill));
      Floats weights(kInputs);
      decode(type.dtype, bytes.data(), weights);
      double sum = 0;
      double magnitude = 0;
      for (const float weight : weights) {
        sum += weight;
        magnitude += std::abs(weight);
      }
      if (!(magnitude < 1e30) || magnitude < 1e-30) continue;

      Floats x(2 * kInputs, 1);
      std::fill_n(x.begin(), kInputs, -1);
      Bench bench(backend);
      bench.add_last(
          Linear{.x = bench.input(x, {2, kInputs}),
                 .projections = {{bench.plan.weight(make_weight("weight", type.dtype, {1, kInputs}, bytes))}}});
      const Floats result = bench.run();
      SCOPED_TRACE(fmt::format("{} of bytes {:#x}", type.name, fill));
      EXPECT_NEAR(result[0], -sum, 1e-5 * magnitude);
      EXPECT_NEAR(result[1], sum, 1e-5 * magnitude);
      bench.expect_all_end_with(result);
    }
  }
}

// Expanding a strip for so few rows takes longer than multiplying by it, and leaves memory idle meanwhile.
TEST_P(EachIsa, TheCostModelStreamsWeightsForOneTileOfRows) {
  struct Spy final : Selector {
    std::optional<Selection> select(const Op& op, Families families) override {
      const auto selection = CostModelSelector().select(op, families);
      EXPECT_EQ(selection.value().choice.family->name, "direct") << describe(op);
      return selection;
    }
  };
  for (const int threads : {1, 2, 16}) {
    CpuBackend backend(options(threads));
    for (const DType dtype : {DType::Q4_K, DType::Q6_K, DType::Q8_0, DType::F16}) {
      const Weight weight = random_weight(dtype, {1024, 1024});
      for (const int rows : {1, kTileRows}) {
        Bench bench(backend);
        bench.add_last(
            Linear{.x = bench.zeros(DType::F32, {rows, 1024}), .projections = {{bench.plan.weight(weight)}}});
        bench.compile(Spy());
      }
    }
  }
}

TEST_P(EachIsa, ATiedEmbeddingIsReadFromTheHeadsPanels) {
  CpuBackend backend(options(2));
  for (const DTypeInfo& type : all_dtypes()) {
    if (GetParam()->products(type.dtype) == nullptr) continue;
    SCOPED_TRACE(type.name);
    const Weight original = random_weight(type.dtype, {21, 256});
    // Here released bytes do not stay readable, which shows who still reads them.
    std::vector bytes(original->bytes.begin(), original->bytes.end());
    HostTensor tensor = *original;
    tensor.bytes = bytes;
    tensor.release_pages = [&](auto part) {
      std::fill_n(bytes.begin() + (part.data() - bytes.data()), part.size(), std::byte{});
    };
    const Weight tied = std::make_shared<const HostTensor>(tensor);

    Bench lookup(backend);
    lookup.add_last(Gather{.table = lookup.plan.weight(tied), .indices = lookup.input(std::vector{19}, {1})});
    const auto program = lookup.compile();
    Bench head(backend);
    head.add_last(Linear{.x = head.zeros(DType::F32, {1, 256}), .projections = {{head.plan.weight(tied)}}});
    head.compile();

    EXPECT_EQ(std::ranges::count(bytes, std::byte{}), std::ssize(bytes));
    Floats expected(256);
    decode(type.dtype, original->row(19), expected);
    EXPECT_EQ(lookup.run(*program), expected);
  }
}

TEST(CpuBackend, WeightsThatDoNotFitAreLeftInPlace) {
  HostTensor tensor = *random_weight(DType::Q4_0, {8, 32});
  tensor.release_pages = [](auto) { ADD_FAILURE() << "the weight was copied"; };
  CpuBackend backend({});
  backend.hold_weights(HostDevice::Weights::InFile);
  Bench bench(backend);
  bench.add_last(Linear{.x = bench.input(random_floats(32, 4), {1, 32}),
                        .projections = {{bench.plan.weight(std::make_shared<const HostTensor>(tensor))}}});
  EXPECT_NE(bench.run()[0], 0);
}

TEST(CpuBackend, LendsRowsInTheFilesLayoutHoweverItHoldsThem) {
  using enum HostDevice::Weights;
  for (const HostDevice::Weights how : {Repacked, InFile, Resident}) {
    for (const DType dtype : {DType::Q4_K, DType::Q6_K, DType::F16, DType::IQ2_XXS}) {
      const Weight weight = random_weight(dtype, {40, 256});
      CpuBackend backend({.threads = 2});
      backend.hold_weights(how);
      Bench bench(backend);
      bench.add_last(
          Linear{.x = bench.input(random_floats(256, 4), {1, 256}), .projections = {{bench.plan.weight(weight)}}});
      bench.run();
      std::vector<std::byte> rows(30 * weight->row_bytes());
      backend.read_rows(weight, 7, 30, rows.data());
      EXPECT_TRUE(std::equal(rows.begin(), rows.end(), weight->row(7))) << name_of(dtype);
    }
  }
}

TEST(CpuBackend, AProgramSurvivesTheGrowthOfSharedMemory) {
  CpuBackend backend({});
  const Weight weight = random_weight(DType::Q8_0, {64, 64});
  const auto two_layers = [&](int64_t rows) {
    Bench bench(backend);
    const Projection projection{bench.plan.weight(weight)};
    const Value x = bench.input(random_floats(rows * 64, 5), {rows, 64});
    bench.add_last(
        Linear{.x = bench.plan.add(Linear{.x = x, .projections = {projection}}), .projections = {projection}});
    return bench;
  };
  Bench small = two_layers(1);
  const auto program = small.compile();
  const Floats before = small.run(*program);
  two_layers(20000).run();
  EXPECT_EQ(small.run(*program), before);
}

TEST(CpuBackend, ANanActivationIsNotRoundedAway) {
  CpuBackend backend({});
  Floats x = random_floats(256, 6);
  x[100] = NAN;
  Bench bench(backend);
  bench.add_last(Linear{.x = bench.input(x, {1, 256}),
                        .projections = {{bench.plan.weight(random_weight(DType::Q4_K, {1, 256}))}}});
  EXPECT_TRUE(std::isnan(bench.run()[0]));
}

TEST(CpuBackend, ReservingTakesOnlyAddresses) {
  CpuBackend backend({});
  const int64_t too_much = 2 * backend.device().memory_bytes;
  EXPECT_THROW(backend.allocate(too_much), OutOfMemory);
  const auto buffer = backend.reserve(too_much);
  buffer->commit(1 << 20);
  EXPECT_THROW(buffer->commit(too_much), OutOfMemory);
}

}  // namespace
}  // namespace temper::cpu
