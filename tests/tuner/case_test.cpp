#include "tuner/case.h"

#include <gtest/gtest.h>

#include "tuner/cases/suites.h"
#include "tuner/reference_backend.h"

namespace temper {
namespace {

TEST(Cases, QuickOnesCoverEveryWeightFormat) {
  EXPECT_GE(check_cases({.quick = true}).size(), 500U);
  EXPECT_EQ(weight_formats().size(), 28U);
  for (const DType format : weight_formats()) {
    const std::string words = fmt::format("decode {}", name_of(format));
    EXPECT_NO_THROW(check_cases({.op = "linear", .text = words, .quick = true})) << words;
  }
}

TEST(Cases, AFilterMatchesSizesWholeAndTakesAlternatives) {
  EXPECT_EQ(bench_cases({.text = "norm decode rows=1 width=4096"}).size(), 1U);
  EXPECT_EQ(bench_cases({.op = "norm", .text = "rows=1,rows=8 width=1024"}).size(), 3U);
  EXPECT_THROW(bench_cases({.op = "norm", .text = "rows=3"}), Error);
  EXPECT_THROW(check_cases({.op = "conv"}), Error);
}

TEST(Stock, LendsDistinctOperandsAndThenTheSameAgain) {
  const auto backend = make_reference_backend();
  Stock stock(*backend);
  const Weight first = stock.lend_weight(DType::Q8_0, {4, 32});
  const Placement place = stock.lend(nullptr, 1000);
  EXPECT_NE(stock.lend_weight(DType::Q8_0, {4, 32}), first);
  EXPECT_GE(stock.lend(nullptr, 1000).offset_bytes, place.offset_bytes + 1000);
  stock.take_back();
  EXPECT_EQ(stock.lend_weight(DType::Q8_0, {4, 32}), first);
  EXPECT_EQ(stock.lend(nullptr, 1000).buffer, place.buffer);
}

}  // namespace
}  // namespace temper
