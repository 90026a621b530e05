// The host runtime. `temper check --device metal-emu` covers the kernels' arithmetic.

#include <gmock/gmock.h>

#include "backends/metal/device.h"
#include "dispatch/devices.h"
#include "dispatch/registry.h"
#include "metal-emu/emulator.h"
#include "metal-emu/objects.h"
#include "ops/linear.h"
#include "ops/plan.h"

namespace temper::metal {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kWidth = 16;

// Multiplies a row by `factor`.
Weight scaling(float factor, int64_t width = kWidth) {
  std::vector<float> values(width * width);
  for (int64_t i = 0; i < width; ++i) values[i * width + i] = factor;
  return make_weight("scaling", {width, width}, values);
}

// Plans that start from a row of ones, and end in `out`.
struct Rig {
  explicit Rig(const emu::Settings& settings = {}, int64_t row_width = kWidth)
      : backend(emu::open_emulator(settings, &counters)), width(row_width) {
    set_input(1);
  }

  void set_input(float value) const {
    in_buffer->write(0, std::as_bytes(std::span<const float>(std::vector(width, value))));
  }

  Value scale(const Value& from, const Weight& weight, const Value& residual = {}, const Value& to = {}) {
    return plan.add(Linear{.x = from, .projections = {{plan.weight(weight)}}, .residual = residual, .out = to});
  }

  std::unique_ptr<Program> compile() { return backend->compile(plan, selector); }

  std::vector<float> result() const {
    std::vector<float> values(width);
    out_buffer->read(0, std::as_writable_bytes(std::span(values)));
    return values;
  }

  emu::Counters counters;
  std::unique_ptr<Backend> backend;
  int64_t width;
  CostModelSelector selector;
  Plan plan;
  std::shared_ptr<Buffer> in_buffer = backend->allocate(4 * width);
  std::shared_ptr<Buffer> out_buffer = backend->allocate(4 * width);
  Value in = plan.bind(in_buffer, 0, DType::F32, {1, width});
  Value out = plan.bind(out_buffer, 0, DType::F32, {1, width});
};

TEST(MetalDevice, IsUsedOnlyWhenNamedAndPosesAsAnyFamily) {
  EXPECT_LT(open_device("metal-emu")->device().preference, 0);
  for (const char* family : {"apple7", "apple8", "apple9", "apple10"}) {
    EXPECT_EQ(open_device("metal-emu", {.pose_as = family})->device().family, family);
  }
  EXPECT_THAT([] { open_device("metal-emu", {.pose_as = "sm_86"}); }, ThrowsMessage<Error>(HasSubstr("apple7")));
}

TEST(MetalDevice, NeedsApple7AndTakesANewerFamilyForTheNewestKnown) {
  EXPECT_FALSE(Device(emu::make_runtime({.family = 6})).usable());
  EXPECT_EQ(Device(emu::make_runtime({.family = 11})).family, 10);
}

TEST(MetalDevice, MeasuresItsLimits) {
  const Limits limits = emu::open_emulator({})->measure_limits();
  for (const double rate : {limits.read_bytes_per_second, limits.copy_bytes_per_second, limits.flops_per_second}) {
    EXPECT_GT(rate, 0);
    EXPECT_LT(rate, 1e13);
  }
}

TEST(MetalProgram, BarriersPartOnlyOperatorsThatDependOnEachOther) {
  Rig rig({.order = emu::Order::Reverse});
  const Value doubled = rig.scale(rig.in, scaling(2));
  const Value tripled = rig.scale(rig.in, scaling(3));
  rig.scale(doubled, scaling(5), tripled, rig.out);
  rig.compile()->run();
  EXPECT_THAT(rig.result(), Each(13));
  EXPECT_EQ(rig.counters.dispatches, 3);
  EXPECT_EQ(rig.counters.barriers, 1);
}

// The third operator reads nothing that the second writes, but takes over the scratch memory that it reads.
TEST(MetalProgram, ReusedScratchWaitsForItsLastReader) {
  Rig rig({.order = emu::Order::Reverse});
  const Value first = rig.scale(rig.scale(rig.in, scaling(2)), scaling(3));
  const Value second = rig.scale(rig.in, scaling(100));
  rig.scale(first, scaling(1), second, rig.out);
  rig.compile()->run();
  EXPECT_THAT(rig.result(), Each(106));
}

TEST(MetalProgram, ALongPlanTakesSeveralCommandBuffersAndOnePipeline) {
  Rig rig({.order = emu::Order::Reverse});
  const Weight identity = scaling(1);
  Value sum = rig.in;
  for (int i = 1; i < 100; ++i) sum = rig.scale(sum, identity, rig.in, i == 99 ? rig.out : Value{});
  const auto program = rig.compile();
  EXPECT_GT(program->timed_run(), 0);
  EXPECT_THAT(rig.result(), Each(100));
  EXPECT_EQ(rig.counters.command_buffers, 3);
  EXPECT_EQ(rig.counters.pipelines, 1);
}

TEST(MetalProgram, WritesAreOrderedWithRunsHoweverManyAreQueued) {
  Rig rig;
  rig.scale(rig.in, scaling(1), rig.out, rig.out);
  const auto accumulate = rig.compile();
  for (int i = 0; i < 100; ++i) accumulate->run();
  rig.set_input(1000);
  accumulate->run();
  EXPECT_THAT(rig.result(), Each(1100));
}

TEST(MetalProgram, SurvivesTheGrowthOfSharedScratch) {
  Rig rig;
  rig.scale(rig.scale(rig.in, scaling(2)), scaling(3), {}, rig.out);
  const auto small = rig.compile();
  small->run();
  rig.scale(rig.plan.bind(rig.backend->allocate(4 * kWidth * 1000), 0, DType::F32, {1000, kWidth}), scaling(1));
  const auto large = rig.compile();
  rig.set_input(2);
  small->run();
  EXPECT_THAT(rig.result(), Each(12));
}

TEST(MetalProgram, AFailedCommandBufferIsReportedOnce) {
  Rig rig({.failing_command_buffer = 0});
  rig.scale(rig.in, scaling(2), {}, rig.out);
  const auto program = rig.compile();
  program->run();
  program->run();
  EXPECT_THAT([&] { rig.result(); }, ThrowsMessage<Error>(HasSubstr("the GPU failed: Internal Error")));
  program->run();
  EXPECT_THAT(rig.result(), Each(2));
}

TEST(MetalMemory, LargeWeightsAreViewedOnceAndSmallOnesCopied) {
  Rig small;
  small.scale(small.in, scaling(2));
  small.compile();
  EXPECT_EQ(small.counters.viewed_bytes, 0);

  Rig rig({}, 512);
  const Weight weight = scaling(3, 512);
  rig.scale(rig.scale(rig.in, weight), weight, {}, rig.out);
  const auto first = rig.compile();
  rig.compile()->run();
  EXPECT_THAT(rig.result(), Each(9));
  EXPECT_GE(rig.counters.viewed_bytes, weight->bytes.size());
  EXPECT_LE(rig.counters.viewed_bytes, weight->bytes.size() + 8192);
}

TEST(MetalMemory, AMisalignedWeightIsCopied) {
  Rig rig({}, 512);
  const Weight aligned = scaling(3, 512);
  std::vector<std::byte> shifted(aligned->bytes.size() + 1);
  std::ranges::copy(aligned->bytes, shifted.begin() + 1);
  const HostTensor weight{.shape = aligned->shape, .bytes = std::span(shifted).subspan(1)};
  rig.scale(rig.in, std::make_shared<HostTensor>(weight), {}, rig.out);
  rig.compile()->run();
  EXPECT_THAT(rig.result(), Each(3));
  EXPECT_EQ(rig.counters.viewed_bytes, 0);
}

TEST(MetalMemory, AReservedBufferCostsWhatIsCommittedAndKeepsItsContents) {
  Rig rig({.working_set_bytes = 1 << 20});
  const int64_t free_at_first = rig.backend->free_memory_bytes();
  const auto buffer = rig.backend->reserve(int64_t{1} << 32);
  EXPECT_GE(rig.backend->free_memory_bytes(), free_at_first - 16384);

  constexpr int64_t kFar = 600'000;
  const Value near = rig.scale(rig.in, scaling(2), {}, rig.plan.bind(buffer, 0, DType::F32, {1, kWidth}));
  const auto fill_near = rig.compile();
  fill_near->run();
  rig.plan = Plan();
  const Value far = rig.scale(rig.plan.bind(buffer, 0, DType::F32, near.shape), scaling(3), {},
                              rig.plan.bind(buffer, kFar, DType::F32, near.shape));
  rig.scale(far, scaling(1), {}, rig.plan.bind(rig.out_buffer, 0, DType::F32, near.shape));
  const auto program = rig.compile();
  EXPECT_THAT([&] { program->run(); }, ThrowsMessage<Error>(HasSubstr("not been committed")));

  buffer->commit(kFar + 1000);
  buffer->commit(kFar + 100'000);
  EXPECT_THROW(buffer->commit(2 << 20), OutOfMemory);
  program->run();
  EXPECT_THAT(rig.result(), Each(6));
}

TEST(MetalMemory, StaysWithinTheDevicesLimits) {
  const auto backend = emu::open_emulator({.max_buffer_bytes = 600'000, .working_set_bytes = 1'000'000});
  EXPECT_THAT([&] { backend->allocate(700'000); }, ThrowsMessage<OutOfMemory>(HasSubstr("allows at most")));
  auto held = backend->allocate(600'000);
  EXPECT_THAT([&] { backend->allocate(600'000); }, ThrowsMessage<OutOfMemory>(HasSubstr("free of")));
  held.reset();
  EXPECT_EQ(backend->allocate(600'000)->size(), 600'000);
}

TEST(MetalMemory, EveryObjectIsReleased) {
  for (const int macos : {14, 15}) {
    const int64_t before = emu::Object::count();
    {
      Rig rig({.macos = macos});
      rig.scale(rig.scale(rig.in, scaling(2)), scaling(2), {}, rig.out);
      const auto program = rig.compile();
      program->timed_run();
      const int64_t settled = emu::Object::count();
      EXPECT_GT(settled, before);
      program->timed_run();
      EXPECT_EQ(emu::Object::count(), settled);
      program->run();
    }
    EXPECT_EQ(emu::Object::count(), before);
  }
}

}  // namespace
}  // namespace temper::metal
