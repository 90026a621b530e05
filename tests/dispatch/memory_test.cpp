#include <gtest/gtest.h>

#include <random>

#include "core/math.h"
#include "dispatch/scratch.h"
#include "dispatch/weight_cache.h"
#include "ops/toy_op.h"

namespace temper {
namespace {

TEST(Scratch, LivesFromItsWriterToItsLastReader) {
  Plan plan;
  const Value input = plan.bind(std::make_shared<ToyBuffer>(64), 0, DType::F32, {2, 8});
  const Value residual = plan.add(ToyOp{.x = input});
  const Value hidden = plan.add(ToyOp{.x = residual});
  const Value out = plan.add(ToyOp{.x = hidden, .extra = residual.slice_columns(0, 1)});
  const Value unused = plan.scratch(DType::F32, {8});

  const std::vector<Lifetime> lifetimes = scratch_lifetimes(plan);
  const auto of = [&](const Value& value) {
    const Lifetime& lifetime = lifetimes.at(value.tensor);
    return fmt::format("{} bytes, {} to {}", lifetime.bytes, lifetime.first_op, lifetime.last_op);
  };
  EXPECT_EQ(of(residual), "64 bytes, 0 to 2");
  EXPECT_EQ(of(hidden), "64 bytes, 1 to 2");
  EXPECT_EQ(of(out), "64 bytes, 2 to 2");
  EXPECT_EQ(lifetimes.at(input.tensor).bytes, 0);
  EXPECT_EQ(lifetimes.at(unused.tensor).bytes, 0);
}

TEST(Scratch, AChainOfAnyLengthTakesTwoBlocks) {
  std::vector<Lifetime> chain(100);
  for (int op = 0; op < std::ssize(chain); ++op) chain[op] = {.bytes = 1000, .first_op = op, .last_op = op + 1};
  EXPECT_EQ(lay_out_scratch(chain).bytes, 2048);
  EXPECT_EQ(lay_out_scratch({}).bytes, 0);
}

std::vector<Lifetime> random_blocks(int seed) {
  std::mt19937 random(seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<Lifetime> blocks(below(40));
  for (Lifetime& block : blocks) {
    // Sizes at and beside the alignment, none, and past 4 GB.
    block.bytes = std::max(0, 256 * below(6) + below(3) - 1) * (below(10) == 0 ? int64_t{1} << 24 : 1);
    block.first_op = below(20);
    block.last_op = block.first_op + below(6);
  }
  return blocks;
}

TEST(Scratch, BlocksThatLiveTogetherNeverShareMemory) {
  for (int seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    const std::vector<Lifetime> blocks = random_blocks(seed);
    const ScratchLayout layout = lay_out_scratch(blocks);
    ASSERT_EQ(layout.offsets.size(), blocks.size());
    int64_t unshared_bytes = 0;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const int64_t start = layout.offsets[i];
      const int64_t end = start + blocks[i].bytes;
      ASSERT_TRUE(start >= 0 && start % 256 == 0 && end <= layout.bytes) << i;
      unshared_bytes += round_up(blocks[i].bytes, 256);
      for (size_t j = 0; j < i; ++j) {
        const bool meet = blocks[i].first_op <= blocks[j].last_op && blocks[j].first_op <= blocks[i].last_op;
        const bool overlap = std::max(start, layout.offsets[j]) < std::min(end, layout.offsets[j] + blocks[j].bytes);
        ASSERT_FALSE(meet && overlap) << i << " and " << j;
      }
    }
    ASSERT_LE(layout.bytes, unshared_bytes);
  }
}

class WeightCacheTest : public testing::Test {
 protected:
  // A copy holds the number of the packing that made it.
  std::shared_ptr<const int> get(const std::vector<Weight>& sources, int layout = 0) {
    return cache.get(sources, layout, [&] { return std::make_shared<const int>(++packings); });
  }

  WeightCache<int> cache;
  int packings = 0;
  Weight a = std::make_shared<const HostTensor>();
  Weight b = std::make_shared<const HostTensor>();
};

TEST_F(WeightCacheTest, PacksOnceForEachListOfSourcesAndLayout) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(*get({a}), 1);
    EXPECT_EQ(*get({a}, 1), 2);
    EXPECT_EQ(*get({a, b}), 3);
    EXPECT_EQ(*get({b, a}), 4);
  }
}

TEST_F(WeightCacheTest, DropsACopyWhoseSourceIsGoneBeforePackingAnother) {
  const std::weak_ptr<const int> kept = get({a});
  const std::weak_ptr<const int> dropped = get({a, b});
  b.reset();
  cache.get({a}, 1, [&] {
    EXPECT_TRUE(dropped.expired());
    return std::make_shared<const int>(0);
  });
  EXPECT_TRUE(dropped.expired());
  EXPECT_FALSE(kept.expired());
}

TEST_F(WeightCacheTest, ANewWeightAtAnOldAddressIsPackedAfresh) {
  const auto new_weight = [&] { return Weight(std::make_shared<int>(), a.get()); };
  EXPECT_EQ(*get({new_weight()}), 1);
  EXPECT_EQ(*get({new_weight()}), 2);
}

}  // namespace
}  // namespace temper
