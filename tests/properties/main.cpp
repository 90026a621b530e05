#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  ::setenv("RC_PARAMS", "seed=1 max_success=300", /*overwrite=*/0);  // Without a seed, RapidCheck draws a new one.
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
