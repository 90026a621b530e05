// The checker must be able to fail: each test plants a fault in a back end that is otherwise the reference.

#include "tuner/checker.h"

#include <gmock/gmock.h>

#include <cmath>

#include "dispatch/registry.h"
#include "ops/linear.h"
#include "tuner/cases/suites.h"
#include "tuner/reference_backend.h"

namespace temper {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// One run of a plan, which a fault may tamper with before and after it computes.
struct Execution {
  const Plan& plan;
  Program& program;

  void compute() const { program.run(); }

  template <class T>
  const T& first() const {
    return std::ranges::find(plan.ops(), T::kName, &Op::name)->template as<T>();
  }

  template <class T = float>
  T get(const Value& value, int64_t index) const {
    T element{};
    plan.tensor(value).buffer->read(index * sizeof(T), std::as_writable_bytes(std::span(&element, 1)));
    return element;
  }

  // Returns what was there.
  template <class T>
  T put(const Value& value, int64_t index, T element) const {
    const T before = get<T>(value, index);
    plan.tensor(value).buffer->write(index * sizeof(T), std::as_bytes(std::span(&element, 1)));
    return before;
  }

  template <class T>
  void compute_with(const Value& value, int64_t index, T element) const {
    const T before = put(value, index, element);
    compute();
    put(value, index, before);
  }

  void flip_last_bit(const Value& value, int64_t index) const { put(value, index, get<uint32_t>(value, index) ^ 1U); }
};

using Fault = std::function<void(const Execution&)>;

// Has three configurations of every operator. The fault is in the last.
class FaultyBackend final : public Backend {
 public:
  FaultyBackend(std::string id, Fault fault) : device_{.id = std::move(id)}, fault_(std::move(fault)) {}

  const DeviceInfo& device() const override { return device_; }
  int64_t free_memory_bytes() const override { return 0; }
  Limits measure_limits() override { return {}; }
  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return inner_->reserve(bytes); }
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    if (!fault_) throw Unsupported("no kernel");
    const KernelFamily* family = &family_;
    bool faulty = false;
    for (const Op& op : plan.ops()) faulty |= selector.select(op, {&family, 1})->choice.config[0] == 3;
    return std::make_unique<FaultyProgram>(plan, inner_->compile(plan, selector),
                                           faulty ? fault_ : &Execution::compute);
  }

 private:
  struct FaultyProgram final : Program {
    FaultyProgram(const Plan& source, std::unique_ptr<Program> honest, Fault planted)
        : plan(source), inner(std::move(honest)), fault(std::move(planted)) {}
    void run() override { fault({plan, *inner}); }
    double timed_run() override { return 0; }

    const Plan& plan;
    std::unique_ptr<Program> inner;
    Fault fault;
  };

  DeviceInfo device_;
  Fault fault_;
  std::unique_ptr<Backend> inner_ = make_reference_backend();
  KernelFamily family_{.name = "planted", .parameters = {{"variant", {1, 2, 3}}}};
};

class CheckerTest : public testing::TestWithParam<const char*> {
 protected:
  CheckResult run(const Case& source, Fault fault) {
    FaultyBackend backend(GetParam(), std::move(fault));
    return Trial(source, rounding_of(backend.device())).run(backend);
  }

  void expect_failure(const Case& source, Fault fault, const std::string& words) {
    const CheckResult result = run(source, std::move(fault));
    EXPECT_EQ(result.verdict, Verdict::Failed);
    EXPECT_THAT(result.notes, ElementsAre(HasSubstr(words)));
  }

  static Case linear(RowKind kind) { return make_case(LinearSpec{kind, {{DType::Q4_K, 32}}, 2, 4096}); }
  static Case attention() { return make_case(AttentionSpec{RowKind::Prompt, {8, 2, 64, 64}, {{2, 1000}}, 1}); }
};

// Each with its own tolerances.
INSTANTIATE_TEST_SUITE_P(Devices, CheckerTest, testing::Values("cpu", "cuda:0"));

TEST_P(CheckerTest, RunsEveryConfiguration) {
  const CheckResult result = run(linear(RowKind::Decode), &Execution::compute);
  EXPECT_EQ(result.verdict, Verdict::Passed);
  EXPECT_EQ(result.configurations, 3);
}

TEST_P(CheckerTest, FindsAnOutputThatWasNotWritten) {
  expect_failure(linear(RowKind::Prompt), [](const Execution&) {}, "planted(variant=3): output 0 has 64 wrong of 64");
}

TEST_P(CheckerTest, FindsOneBlockLeftOutOfALongSum) {
  const auto fault = [](const Execution& run) {
    run.compute_with(run.first<Linear>().x, 200, std::array<float, 32>{});
  };
  expect_failure(linear(RowKind::Prompt), fault, "at [1, ");
}

TEST_P(CheckerTest, FindsOneWrongElementAndSaysWhere) {
  const auto fault = [](const Execution& run) {
    run.compute();
    run.put(run.first<Linear>().out, 37, run.get(run.first<Linear>().out, 37) + 0.05F);
  };
  expect_failure(linear(RowKind::Prompt), fault, "1 wrong of 64; at [1, 5] of [2, 32]");
}

TEST_P(CheckerTest, FindsOneWrongKeyInAThousand) {
  const auto fault = [](const Execution& run) {
    run.compute_with(run.first<RopeStore>().keys, 500, std::array<float, 128>{});
  };
  expect_failure(attention(), fault, "wrong of");
}

TEST_P(CheckerTest, FindsAReadPastASequence) {
  const auto fault = [](const Execution& run) { run.compute_with(run.first<RopeStore>().slots, 999, -1); };
  expect_failure(attention(), fault, "nan");
}

TEST_P(CheckerTest, IgnoresPaddingRows) {
  const auto fault = [](const Execution& run) {
    run.compute();
    run.put(run.first<Attention>().out, 2 * 512, std::nanf(""));
  };
  EXPECT_EQ(run(attention(), fault).verdict, Verdict::Passed);
}

TEST_P(CheckerTest, FindsOneWrongCodeInAQuantizedCache) {
  const auto fault = [](const Execution& run) {
    const Value values = run.plan.ops()[1].as<RopeStore>().values;
    run.compute_with(values, values.offset + 9, run.get(values, values.offset + 9) + 0.25F);
  };
  expect_failure(make_case(RopeStoreSpec{RowKind::Prompt, {2, 1, 64, 64, DType::Q4_0, DType::Q4_0}, 5}), fault,
                 "output 1");
}

TEST_P(CheckerTest, HoldsOnlyDecodeRowsToTheSameBits) {
  const auto fault = [](const Execution& run) {
    run.compute();
    run.flip_last_bit(run.first<Linear>().out, 3);
  };
  EXPECT_EQ(run(linear(RowKind::Prompt), fault).verdict, Verdict::Passed);
  expect_failure(linear(RowKind::Decode), fault, "other bits than from planted(variant=1): output 0 at [0, 3]");
}

TEST_P(CheckerTest, FindsADecodeRowThatDependsOnItsNeighbours) {
  const auto fault = [](const Execution& run) {
    run.compute();
    run.flip_last_bit(run.plan.ops().back().as<Linear>().out, 3);
  };
  expect_failure(linear(RowKind::Decode), fault, "other bits when it is alone, at [1, 3]");
}

TEST_P(CheckerTest, FindsStrayWrites) {
  const auto past_the_end = [](const Execution& run) {
    run.compute();
    run.put(run.first<Linear>().out, 64, 0.0F);
  };
  expect_failure(linear(RowKind::Prompt), past_the_end, "past its end");
  const auto into_the_input = [](const Execution& run) {
    run.compute();
    run.flip_last_bit(run.first<Linear>().x, 0);
  };
  expect_failure(linear(RowKind::Prompt), into_the_input, "was overwritten");
}

TEST_P(CheckerTest, SkipsWhatADeviceRefuses) {
  const CheckResult result = run(linear(RowKind::Prompt), nullptr);
  EXPECT_EQ(result.verdict, Verdict::Skipped);
  EXPECT_THAT(result.notes, ElementsAre("no kernel"));
}

TEST_P(CheckerTest, GoesOnAfterAnError) {
  FaultyBackend backend(GetParam(), [](const Execution& run) {
    if (run.plan.row_kind() == RowKind::Decode) throw Unsupported("called legal, then refused");
    run.compute();
  });
  std::vector<Verdict> verdicts;
  check(backend, std::vector{linear(RowKind::Decode), linear(RowKind::Prompt)}, 2,
        [&](const Case&, const CheckResult& result) { verdicts.push_back(result.verdict); });
  EXPECT_THAT(verdicts, ElementsAre(Verdict::Failed, Verdict::Passed));
}

}  // namespace
}  // namespace temper
