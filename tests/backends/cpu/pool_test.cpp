#include "backends/cpu/pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <numeric>

namespace temper::cpu {
namespace {

using namespace std::chrono_literals;

// More threads than most machines have cores, so that some are always late.
class PoolTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Threads, PoolTest, testing::Values(1, 2, 3, 17));

TEST_P(PoolTest, RunsEachTaskOnce) {
  Pool pool(GetParam());
  for (const int tasks : {0, 1, 2, 5, 1000, 65535, 65536, 200001}) {
    std::vector<std::atomic<int>> runs(tasks);
    pool.run(tasks, [&](int64_t task, int) { ++runs[task]; });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), tasks);
  }
}

TEST_P(PoolTest, AStageSeesAllThatEarlierStagesWrote) {
  Pool pool(GetParam());
  std::vector<int> marks(40);
  int begun = 0;
  int faults = 0;
  std::vector<Stage> stages;
  for (int index = 0; index < 200; ++index) {
    const int before = (index + 199) % 200 * 7 % 40;  // The tasks of the stage before.
    const auto begin = [&, index, before] {
      faults += begun++ > 0 && std::accumulate(marks.begin(), marks.end(), 0) != before;
      std::ranges::fill(marks, 0);
      return index * 7 % 40;
    };
    stages.push_back({begin, [&](int64_t task, int) { ++marks[task]; }});
  }
  for (int run = 0; run < 50; ++run) pool.run(stages);
  EXPECT_EQ(begun, 50 * 200);
  EXPECT_EQ(faults, 0);
}

TEST_P(PoolTest, ThreadsWakeFromSleep) {
  Pool pool(GetParam());
  std::this_thread::sleep_for(30ms);
  // No task ends until every thread holds one.
  std::vector<std::atomic<int>> held(pool.threads());
  std::atomic<int> arrived = 0;
  pool.run(pool.threads(), [&](int64_t, int thread) {
    ++held[thread];
    for (++arrived; arrived < pool.threads();) std::this_thread::sleep_for(1ms);
  });
  EXPECT_EQ(std::count(held.begin(), held.end(), 1), pool.threads());
}

TEST(Pool, OthersTakeTheShareOfAThreadThatIsHeldUp) {
  Pool pool(2);
  std::atomic<int> done = 0;
  pool.run(100, [&](int64_t task, int) {
    while (task == 0 && done < 99) std::this_thread::sleep_for(1ms);
    ++done;
  });
  EXPECT_EQ(done, 100);
}

}  // namespace
}  // namespace temper::cpu
