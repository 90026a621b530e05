#include "dispatch/table.h"

#include <gmock/gmock.h>

#include "dispatch/tuned_selector.h"
#include "ops/linear.h"
#include "ops/plan.h"
#include "ops/softmax.h"
#include "support/errors.h"

namespace temper {
namespace {

using testing::HasSubstr;

TuningTable table_of(const std::string& rows) { return TuningTable::parse("temper-table 1 toy\n" + rows); }

TEST(TuningTable, BucketsAreOctavesForStepsAndQuartersForShapes) {
  const auto bucket = [](const char* axis, int64_t size) {
    const SizeRange range = SizeRange{axis, size, size}.whole_buckets();
    return fmt::format("{}..{}", range.low, range.high);
  };
  EXPECT_EQ(bucket("rows", 1), "1..1");
  EXPECT_EQ(bucket("rows", 2), "2..2");
  EXPECT_EQ(bucket("rows", 16), "9..16");
  EXPECT_EQ(bucket("rows", 17), "17..32");
  EXPECT_EQ(bucket("inputs", 7), "7..7");
  EXPECT_EQ(bucket("inputs", 4096), "3585..4096");
  EXPECT_EQ(bucket("inputs", 4097), "4097..5120");
}

TEST(TuningTable, FindsExactlyTheSizesThatARowCovers) {
  const TuningTable table = table_of("linear decode Q4_K gated rows=5..32 inputs=3585..5120 -> a(x=1) v1\n");
  for (int64_t rows = 1; rows < 70; ++rows) {
    for (const int64_t inputs : {3584, 3585, 4096, 5120, 5121}) {
      const Problem problem{"Q4_K gated", {{"rows", rows}, {"inputs", inputs}}};
      EXPECT_EQ(table.find("linear", RowKind::Decode, problem) != nullptr,
                rows >= 5 && rows <= 32 && inputs >= 3585 && inputs <= 5120);
      EXPECT_FALSE(table.find("linear", RowKind::Prompt, problem));
      EXPECT_FALSE(table.find("linear", RowKind::Decode, {"Q4_K", problem.sizes}));
    }
  }
}

TEST(TuningTable, ReadsWhatItWrites) {
  const std::string row = "attention prompt F16/Q4_0 128/128 rows=9..64 heads=8 -> wgmma(stages=3, split=0) v12\n";
  EXPECT_THAT(TuningTable::parse(table_of(row).str()).str(), testing::EndsWith('\n' + row));
}

TEST(TuningTable, NamesWhatIsDamaged) {
  EXPECT_ERROR(TuningTable::parse(""), "not a tuning table");
  EXPECT_ERROR(TuningTable::parse("temper-table 2 toy\n"), "version is 2");
  EXPECT_ERROR(TuningTable::parse("temper-table 1 ../toy\n"), "family's name");
  EXPECT_ERROR(table_of("\nnorm decode rows=1 -> a(x=1"), "line 3");
  EXPECT_ERROR(table_of("norm decode rows=0 -> a() v1"), "out of range");
  EXPECT_ERROR(table_of("norm decode rows=1 -> a(x=99999999999) v1"), "malformed");
  EXPECT_ERROR(table_of("norm decode rows=3 -> a() v1\nnorm decode rows=4 -> b() v1"), "overlaps");
  EXPECT_ERROR(table_of("norm decode a=1..99999999 b=1..99999999 c=1..99999999 -> a() v1"), "more than");
}

class TunedSelectorTest : public testing::Test {
 protected:
  // What is chosen for a softmax of 4 rows, given these tables; then whatever was warned of.
  std::string choose(const std::vector<std::string>& tables, int threads = 0) {
    Plan plan;
    plan.add(Softmax{.x = plan.scratch(DType::F32, {4, 64})});
    testing::internal::CaptureStderr();
    TunedSelector selector("toy", threads);
    for (const std::string& text : tables) selector.add_user_table("mine", text);
    selector.add_built_in_table();
    const Selection selection = selector.select(plan.ops()[0], std::vector{&family_}).value();
    return fmt::format("{} [{}]{}", selection.choice.str(), selection.source, testing::internal::GetCapturedStderr());
  }

  static std::string with(const std::string& choice, int rows = 4) {
    return fmt::format("temper-table 1 toy\nsoftmax prompt F32 rows={} width=64 -> {}\n", rows, choice);
  }

  const KernelFamily family_{.op = "softmax",
                             .name = "k",
                             .version = 2,
                             .parameters = {{"tile", {1, 2, 4, 8}}},
                             .legal = [](const Op&, const Config& config) { return config[0] < 8; }};
};

TEST_F(TunedSelectorTest, TakesTheFirstTableThatHasARow) {
  EXPECT_EQ(choose({with("k(tile=4) v2"), with("k(tile=2) v2")}), "k(tile=4) [user table]");
  EXPECT_EQ(choose({with("k(tile=4) v2", 8), with("k(tile=2) v2")}), "k(tile=2) [user table]");
  EXPECT_EQ(choose({with("k(tile=4) v2", 8)}), "k(tile=1) [cost model]");
}

TEST_F(TunedSelectorTest, TakesARowForItsThreadsOrElseOneForAny) {
  const std::string table = with("k(tile=2) v2") + "softmax prompt F32 rows=4 width=64 threads=3..4 -> k(tile=4) v2\n";
  EXPECT_EQ(choose({table}, 3), "k(tile=4) [user table]");
  EXPECT_EQ(choose({table}, 16), "k(tile=2) [user table]");
}

TEST_F(TunedSelectorTest, SetsAsideWhatItCannotUse) {
  for (const auto& [table, cause] :
       std::vector<std::pair<std::string, std::string>>{{with("k(tile=8) v2"), "not legal"},
                                                        {with("k(tile=3) v2"), "a value that the kernel lacks"},
                                                        {with("k(tile=4) v1"), "another version"},
                                                        {with("k(warps=4) v2"), "other parameters"},
                                                        {with("k() v2"), "other parameters"},
                                                        {with("gone(tile=4) v2"), "no such kernel"},
                                                        {with("k(tile="), "line 2"},
                                                        {"temper-table 1 other\n", "it is for other"}}) {
    EXPECT_THAT(choose({table}), testing::AllOf(HasSubstr("k(tile=1) [cost model]warning: "), HasSubstr(cause)));
  }
}

// With a stand-in for the kernel that the row names, so that it needs no GPU.
TEST(BuiltInTable, ComesAfterTheUsersAndBeforeTheCostModel) {
  EXPECT_EQ(built_in_table_text("toy"), "");
  const TuningTable table = TuningTable::parse(built_in_table_text("sm_90"));
  const auto row = std::ranges::find_if(
      table.rows(), [](const auto& one) { return one.region.op == "linear" && one.region.traits == "F16"; });
  ASSERT_NE(row, table.rows().end());
  KernelFamily family{.op = "linear", .name = row->choice.family, .version = row->version};
  for (const auto& [name, value] : row->choice.parameters) family.parameters.push_back({name, {value}});
  const std::vector<SizeRange>& sizes = row->region.sizes;
  const Op op(Linear{.x = {.shape = {sizes[0].high, sizes[2].high}},
                     .projections = {{.weight = {.dtype = DType::F16, .shape = {sizes[1].high, sizes[2].high}}}}},
              row->region.row_kind);
  const auto source = [&](bool with_own) {
    TunedSelector selector("sm_90");
    if (with_own) selector.add_user_table("mine", table.str());
    selector.add_built_in_table();
    return selector.select(op, std::vector<const KernelFamily*>{&family}).value().source;
  };
  EXPECT_EQ(source(true), "user table");
  EXPECT_EQ(source(false), "built-in table");
  ++family.version;
  EXPECT_EQ(source(false), "cost model");
}

}  // namespace
}  // namespace temper
