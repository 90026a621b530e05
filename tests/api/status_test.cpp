#include <gmock/gmock.h>

#include <thread>

#include "temper/temper.hpp"

namespace {

TEST(Status, AFailureNamesItsCause) {
  EXPECT_EQ(temper_set_log_level(9), TEMPER_INVALID_ARGUMENT);
  EXPECT_STREQ(temper_last_error(), "there is no log level 9");
}

TEST(Status, EachThreadHasItsOwnError) {
  ASSERT_NE(temper_set_log_level(9), TEMPER_OK);
  std::thread([] {
    EXPECT_STREQ(temper_last_error(), "");
    EXPECT_NE(temper_set_log_level(-1), TEMPER_OK);
  }).join();
  EXPECT_THAT(temper_last_error(), testing::EndsWith("9"));
}

TEST(Status, BecomesAnException) {
  const auto has_status = testing::Property(&temper::Error::status, TEMPER_INVALID_ARGUMENT);
  EXPECT_THAT([] { temper::check(temper_set_log_level(9)); }, testing::Throws<temper::Error>(has_status));
}

}  // namespace
