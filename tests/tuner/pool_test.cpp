// Every timing here is made up, so that the right answer is known.

#include "tuner/pool.h"

#include <gmock/gmock.h>

#include <cmath>

#include "support/errors.h"
#include "tuner/report.h"

namespace temper::tune {
namespace {

using testing::HasSubstr;

// The times of k(c=0), which is the default, k(c=1), and so on.
Point point(int rows, const std::vector<double>& times, int width = 8) {
  Point made{.walk = fmt::format("op width={}", width),
             .axis = "rows",
             .size = rows,
             .problem = Region::parse(fmt::format("op decode rows={} width={}", rows, width)),
             .versions = {{"k", 1}}};
  for (const double time : times) {
    made.candidates.push_back({.kernel = fmt::format("k(c={})", made.candidates.size()), .microseconds = {time}});
  }
  return made;
}

Log device(const std::string& name, std::vector<Point> points, const std::string& family = "toy") {
  return {.stamp = {.device = name, .family = family}, .points = std::move(points)};
}

std::string rows_of(const std::vector<Log>& logs, Defaults defaults = Defaults::Drop) {
  std::vector<std::string> notes;
  std::string text;
  for (const TuningTable& table : pool(usable_logs(logs, notes), defaults)) {
    for (const auto& row : table.rows()) text += row.region.str().substr(10) + ' ' + row.choice.str() + ';';
  }
  for (const std::string& note : notes) text += note;
  return text;
}

TEST(Pool, TakesTheLeastWorstRegretAndNotTheBestMean) {
  // c=1 is 0% and 20% behind; c=3 is 12% behind on both.
  const Log a = device("a", {point(1, {200, 100, 130, 112})});
  const Log b = device("b", {point(1, {200, 120, 100, 112})});
  EXPECT_EQ(rows_of({a, b}), "rows=1 width=8 k(c=3);");
  EXPECT_EQ(rows_of({b, a}), "rows=1 width=8 k(c=3);");
  EXPECT_EQ(rows_of({a, device("b", b.points, "zoo")}), "rows=1 width=8 k(c=1);rows=1 width=8 k(c=2);");
}

TEST(Pool, ARowLosesToTheDefaultNowhere) {
  EXPECT_EQ(rows_of({device("a", {point(1, {100, 50})}), device("b", {point(1, {100, 100.5})})}), "");
  EXPECT_EQ(rows_of({device("a", {point(12, {100, 101, 95}), point(16, {100, 50, 90})})}),
            "rows=9..16 width=8 k(c=2);");
  EXPECT_EQ(rows_of({device("a", {point(12, {100}), point(16, {100, 50})})}), "");  // Not legal at 12.
}

TEST(Pool, NeedsACheckedOutputASteadyAnchorAndAGainOverTheNoise) {
  Point at = point(1, {100, 40, 50, 95});
  at.candidates[1].status = Status::Wrong;
  at.candidates[2].status = Status::Dropped;
  EXPECT_EQ(rows_of({device("a", {at})}), "rows=1 width=8 k(c=3);");
  at.noise = 0.03;
  EXPECT_EQ(rows_of({device("a", {at})}), "");
  EXPECT_EQ(rows_of({device("a", {at})}, Defaults::Keep), "rows=1 width=8 k(c=0);");
  at.candidates[3].microseconds.assign(4, 95);  // Twice as sure.
  EXPECT_EQ(rows_of({device("a", {at})}), "rows=1 width=8 k(c=3);");
  at.noise = 0;
  at.steady = false;
  EXPECT_EQ(rows_of({device("a", {at})}), "");
}

TEST(Pool, MergesNeighboursButNeverOverAPointThatDisagrees) {
  const std::vector<double> wins = {100, 80};
  EXPECT_EQ(rows_of({device("a", {point(1, wins), point(8, wins), point(16, {100, 120}), point(32, wins)})}),
            "rows=1..8 width=8 k(c=1);rows=17..32 width=8 k(c=1);");
  EXPECT_EQ(rows_of({device("a", {point(1, wins, 4), point(1, wins, 5), point(1, wins, 7)})}),
            "rows=1 width=4..5 k(c=1);rows=1 width=7 k(c=1);");
}

TEST(Pool, GivesEachNumberOfThreadsItsOwnRows) {
  const Log two = device("cpu, -t 2", {point(1, {100, 80, 120})});
  EXPECT_EQ(rows_of({two, device("cpu, -t 6", {point(1, {100, 120, 80})})}),
            "rows=1 width=8 threads=2 k(c=1);rows=1 width=8 threads=5..8 k(c=2);");
  EXPECT_EQ(rows_of({two, device("cpu, -t 6", two.points)}), "rows=1 width=8 threads=2..8 k(c=1);");
}

TEST(Pool, LeavesOutOldKernelsAndEmulators) {
  Log newer = device("new", {point(1, {100, 110, 90})});
  newer.points[0].versions["k"] = 2;
  EXPECT_EQ(rows_of({device("old", {point(1, {100, 50, 200})}), newer}),
            "rows=1 width=8 k(c=2);1 points of old are left out: a kernel has a newer version");
  newer.stamp.emulated = true;
  EXPECT_EQ(rows_of({newer}), "new is left out: it is no real device");
}

TEST(Evaluate, ScoresInSampleAndHeldOut) {
  const std::vector<Log> devices = {device("a", {point(1, {200, 100, 130, 112}), point(2, {100, 150})}),
                                    device("b", {point(1, {200, 120, 100, 112})}),
                                    device("alone", {point(1, {100, 50})}, "zoo")};
  const std::vector<Evaluation> scores = evaluate(devices, pool(devices));
  ASSERT_EQ(scores.size(), 3U);
  EXPECT_NEAR(scores[0].untuned.share_of_best, std::sqrt(0.5), 1e-12);
  EXPECT_NEAR(scores[0].in_sample.share_of_best, std::sqrt(100.0 / 112), 1e-12);
  EXPECT_NEAR(scores[0].in_sample.worst_regret, 0.12, 1e-12);
  EXPECT_NEAR(scores[0].in_sample.gain, std::sqrt(200.0 / 112), 1e-12);
  EXPECT_NEAR(scores[0].held_out.value().worst_regret, 0.30, 1e-12);
  EXPECT_NEAR(scores[1].held_out.value().gain, 200.0 / 120, 1e-12);
  EXPECT_FALSE(scores[2].held_out);
}

TEST(SweepLog, ReadsWhatItWritesAndIgnoresATornLine) {
  const Stamp stamp{.device = "a \"quoted\"\nname", .family = "toy", .driver = "1"};
  const std::string line = to_line(point(4, {12.5, 11.25}));
  const std::string profile = to_line(Profile{"walk", "k", {1, 2}, {9, 3}, {{0, 1}}});
  const Log log = parse_log(to_line(stamp) + line + profile + line.substr(0, 50), "log");
  EXPECT_EQ(log.stamp, stamp);
  ASSERT_EQ(log.points.size(), 1U);
  EXPECT_EQ(to_line(log.points[0]), line);
  EXPECT_EQ(to_line(log.profiles.at(0)), profile);

  EXPECT_ERROR(parse_log(line, "log"), "not a sweep log");
  EXPECT_ERROR(parse_log("{\"temper_sweep\":2}\n", "log"), "version is 2");
  EXPECT_ERROR(parse_log(to_line(stamp) + "{\n" + line, "log"), "log: line 2: it is not JSON");
  EXPECT_ERROR(parse_log(to_line(stamp) + "{}\n", "log"), "field is missing");
  EXPECT_ERROR(parse_log("{\"temper_sweep\":1e300}\n", "log"), "out of range");
  EXPECT_ERROR(parse_log("{\"temper_sweep\":4294967297}\n", "log"), "out of range");
  EXPECT_ERROR(parse_log(to_line(stamp) + to_line(point(1, {0})), "log"), "positive");
}

TEST(Report, ShowsRegretAndCliffsAndKeepsNamesAsText) {
  std::vector<Log> devices = {device("<script>", {point(1, {137, 100}), point(2, {150, 160})})};
  devices[0].profiles = {{"walk", "k", {32, 64}, {90, 30}, {{0, 1}}}};
  const std::string page = html_report(devices, pool(devices));
  EXPECT_THAT(page, testing::AllOf(HasSubstr(">37%"), HasSubstr("k=32 takes 90.0 us, 3.00 times")));
  EXPECT_THAT(page, testing::Not(HasSubstr("<script")));
}

}  // namespace
}  // namespace temper::tune
