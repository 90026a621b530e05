// Sweeps and cliffs on a device whose clock is made up.

#include "tuner/sweep.h"

#include <gmock/gmock.h>

#include "dispatch/registry.h"
#include "dispatch/tuned_selector.h"
#include "tuner/cases/suites.h"
#include "tuner/cliffs.h"
#include "tuner/pool.h"
#include "tuner/race.h"
#include "tuner/reference_backend.h"

namespace temper::tune {
namespace {

// Its one kernel has four styles. Style 1 is the fastest honest one, and 2 is slow on single rows. Style 3 seems
// faster still: it writes nothing, or else what `skew` says.
class ToyBackend final : public Backend {
 public:
  KernelFamily family{.op = "softmax", .name = "toy", .parameters = {{"style", {0, 1, 2, 3}}}};
  std::optional<float> skew;

  const DeviceInfo& device() const override { return host_->device(); }
  int64_t free_memory_bytes() const override { return host_->free_memory_bytes(); }
  Limits measure_limits() override { return {}; }
  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return host_->allocate(bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return host_->reserve(bytes); }
  int64_t padded_rows(int64_t rows, RowKind /*kind*/) const override { return rows; }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    const auto selection = selector.select(plan.ops().back(), std::vector<const KernelFamily*>{&family});
    if (!selection) throw Unsupported("declined");
    const int style = selection->choice.config[0];
    const Value out = plan.ops().back().operands().writes.front();
    auto program = std::make_unique<ToyProgram>();
    program->out = plan.tensor(out);
    if (style < 3 || skew) program->values.assign(out.shape.elements(), style < 3 ? 1 : 1 + *skew);
    const double each = std::array{10.0, 9.0, out.rows() == 1 ? 30.0 : 9.5, 5.0}[style] + out.rows();
    program->seconds = each * 1e-6 * plan.ops().size();
    return program;
  }

 private:
  struct ToyProgram final : Program {
    void run() override { out.buffer->write(out.offset_bytes, std::as_bytes(std::span(values))); }
    double timed_run() override { return seconds; }
    PlanTensor out;
    std::vector<float> values;
    double seconds = 0;
  };

  std::unique_ptr<Backend> host_ = make_reference_backend();
};

Walk toy_walk(RowKind row_kind = RowKind::Prompt) {
  Walk walk{.title = "toy", .axis = "rows"};
  for (const int rows : {1, 2, 4}) {
    walk.stops.push_back({rows, make_case(SoftmaxSpec{DType::F32, rows, 8})});
    walk.stops.back().source.row_kind = row_kind;
  }
  return walk;
}

std::vector<Point> sweep_of(ToyBackend& backend, SweepOptions options = {}, RowKind row_kind = RowKind::Prompt) {
  std::vector<Point> points;
  options.record = [&](const Point& point) { points.push_back(point); };
  sweep(backend, std::vector{toy_walk(row_kind)}, options);
  return points;
}

TEST(Sweep, AFastKernelWithAWrongOutputCannotWin) {
  ToyBackend backend;
  const auto winner = [&](RowKind row_kind) { return sweep_of(backend, {}, row_kind).at(0).best().kernel; };
  EXPECT_EQ(winner(RowKind::Prompt), "toy(style=1)");
  backend.skew = 0.1F;
  EXPECT_EQ(winner(RowKind::Prompt), "toy(style=1)");
  backend.skew = 1e-6F;  // Rounding, which only prompt rows allow.
  EXPECT_EQ(winner(RowKind::Prompt), "toy(style=3)");
  EXPECT_EQ(winner(RowKind::Decode), "toy(style=1)");
}

TEST(Sweep, ResumesAllButUnsteadyAndOutdatedPoints) {
  ToyBackend backend;
  backend.skew = 0;
  EXPECT_TRUE(sweep_of(backend, {.budget_seconds = 0}).empty());
  std::vector<Point> earlier = sweep_of(backend);
  ASSERT_EQ(earlier.size(), 3U);
  EXPECT_TRUE(sweep_of(backend, {.earlier = earlier}).empty());
  earlier[1].steady = false;
  EXPECT_EQ(sweep_of(backend, {.earlier = earlier}).size(), 1U);
  ++backend.family.version;
  EXPECT_EQ(sweep_of(backend, {.earlier = earlier}).size(), 3U);
}

// Slows by 5% with every sample until it has had enough pauses.
struct HeatingTrack final : Track {
  double sample(size_t candidate) override {
    if (pauses.size() < pauses_needed) heat *= 1.05;
    return heat * (candidate == 0 ? 100 + 2 * (anchors++ % 3) : 90);
  }
  bool agrees_with_default(size_t /*candidate*/) override { return true; }
  void pause(double seconds) override {
    pauses.push_back(seconds);
    heat = 1;
  }
  double seconds_spent() const override { return 0; }

  size_t pauses_needed = 0;
  std::vector<double> pauses;
  double heat = 1;
  int anchors = 0;
};

TEST(Race, BacksOffWhileTheAnchorDrifts) {
  HeatingTrack track;
  track.pauses_needed = 2;
  Point point{.candidates = {{}, {}}};
  race(track, point);
  EXPECT_TRUE(point.steady);
  ASSERT_EQ(track.pauses.size(), 2U);
  EXPECT_GT(track.pauses[1], track.pauses[0]);
  EXPECT_THAT(point.candidates[1].microseconds, testing::Each(90));
  EXPECT_NEAR(point.noise, 1.4826 * 2 / 102, 1e-9);

  track.pauses_needed = 100;
  race(track, point);
  EXPECT_FALSE(point.steady);
}

// Candidate 5 is 4% faster than the other eleven. Each sample is late by up to `noise`, and costs `seconds`.
struct NoisyTrack final : Track {
  double sample(size_t candidate) override {
    ++samples;
    return (candidate == 5 ? 96 : 100) * (1 + random.between(0, noise));
  }
  bool agrees_with_default(size_t /*candidate*/) override { return true; }
  void pause(double /*seconds*/) override {}
  double seconds_spent() const override { return samples * seconds; }

  Point raced() {
    Point point{.problem = Region::parse("op decode rows=1"), .versions = {{"k", 1}}};
    for (int c = 0; c < 12; ++c) point.candidates.push_back({.kernel = fmt::format("k(c={})", c)});
    samples = 0;
    race(*this, point);
    return point;
  }

  float noise = 0;
  double seconds = 0;
  int samples = 0;
  Random random{1};
};

TEST(Race, TakesTheRoundsThatTheNoiseCallsFor) {
  NoisyTrack track;
  track.raced();
  const int quiet_samples = track.samples;

  track.noise = 0.15F;
  int found = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const std::vector<TuningTable> tables =
        pool(std::vector{Log{.stamp = {.family = "toy"}, .points = {track.raced()}}});
    found += !tables[0].rows().empty() && tables[0].rows()[0].choice.str() == "k(c=5)";
  }
  EXPECT_GE(found, 85);
  EXPECT_GT(track.samples, 3 * quiet_samples);

  track.seconds = 1;
  EXPECT_LE(track.raced().candidates[5].microseconds.size(), 4U);
}

TEST(Cliffs, FindsOnePlantedThroughABadTable) {
  ToyBackend backend;
  TunedSelector selector("toy");
  Timer timer(backend, selector);
  EXPECT_TRUE(profile_of(timer, toy_walk()).cliffs.empty());
  selector.add_user_table("bad", "temper-table 1 toy\nsoftmax prompt F32 rows=1 width=8 -> toy(style=2) v1\n");
  EXPECT_EQ(profile_of(timer, toy_walk()).cliffs, (std::vector<Cliff>{{0, 1}}));
}

TEST(Cliffs, ASpikeIsNoneAndASlowSlideIsOne) {
  Profile spiked{.sizes = {1, 2, 3}, .microseconds = {10, 50, 12}};
  find_cliffs(spiked, [](size_t i) { return 10.0 + i; });
  EXPECT_TRUE(spiked.cliffs.empty());
  Profile lucky{.sizes = {1, 2}, .microseconds = {10, 7}};
  find_cliffs(lucky, [](size_t i) { return 10.0 + i; });
  EXPECT_TRUE(lucky.cliffs.empty());
  Profile sliding{.sizes = {1, 2, 3}};
  find_cliffs(sliding, [](size_t i) { return 13 - 1.5 * i; });
  EXPECT_EQ(sliding.cliffs, (std::vector<Cliff>{{0, 2}}));
}

}  // namespace
}  // namespace temper::tune
