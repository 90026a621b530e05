#include <gtest/gtest.h>

#include "backends/cuda/fake_runtime.h"
#include "dispatch/devices.h"
#include "dispatch/registry.h"
#include "tuner/case.h"
#include "tuner/forcing_selector.h"
#include "tuner/workload.h"

namespace temper::cuda {
namespace {

class Launches : public testing::TestWithParam<FakeCard> {};

TEST_P(Launches, OfEveryLegalConfigurationFitTheCard) {
  insert_fake_card(GetParam());
  const std::unique_ptr<Backend> backend = open_device("cuda");
  const std::vector<Case> cases = check_cases();
  for (const Case& source : cases) {
    Workload workload(source.row_kind, source.seed());
    source.record(workload);
    const Plan plan = workload.plan_on(*backend);
    ForcingSelector selector(source.op);
    do {
      try {
        backend->compile(plan, selector);
      } catch (const std::exception& error) {
        // cuBLASLt needs a real driver, and some head sizes are refused.
        const std::string_view cause = error.what();
        const bool is_expected = selector.str().starts_with("cublaslt") ||
                                 (cause.starts_with("CUDA has no") && cause.find(" cache ") != std::string_view::npos);
        EXPECT_TRUE(is_expected) << source.title() << ", " << selector.str() << ": " << cause;
      }
    } while (selector.advance());
  }
  EXPECT_GT(fake_launches(), std::ssize(cases));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Launches,
                         testing::Values(FakeCard{"A100", 80, 108, 163}, FakeCard{"RTX3050", 86, 20, 99},
                                         FakeCard{"RTX4090", 89, 128, 99}, FakeCard{"H100", 90, 132, 227}),
                         [](const auto& tested) { return tested.param.name; });

}  // namespace
}  // namespace temper::cuda
