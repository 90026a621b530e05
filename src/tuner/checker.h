#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tuner/case.h"

namespace temper {

enum class Verdict { Passed, Failed, Skipped };

struct CheckResult {
  Verdict verdict = Verdict::Passed;
  int configurations = 0;          // That were run.
  double tolerance_used = 0;       // The largest error of those that passed, as a share of what is allowed.
  std::vector<std::string> notes;  // One for each configuration that failed, or the reason for skipping.
};

// A case with its reference results. Making one needs no device, so many are made at once.
class Trial {
 public:
  Trial(const Case& source, const Rounding& rounding);

  // Runs every legal configuration.
  CheckResult run(Backend& backend) const;

 private:
  using Bytes = std::vector<std::byte>;

  struct Output {
    Value value;
    std::vector<float> expected;
    std::vector<float> tolerances;
  };

  void poison(const Plan& plan) const;
  // The rest say what is wrong, or return nothing. `results` has an entry for each output.
  std::string find_error(std::span<const Bytes> results, double& tolerance_used) const;
  std::string find_unequal_twin(std::span<const Bytes> results) const;
  std::string find_difference(std::span<const Bytes> results, std::span<const Bytes> earlier) const;
  std::string find_changed_input(const Plan& plan) const;

  std::string_view op_;
  Workload workload_;
  std::vector<Output> outputs_;
};

// Checks the cases in order, computing references on `threads` threads.
void check(Backend& backend, std::span<const Case> cases, int threads,
           const std::function<void(const Case&, const CheckResult&)>& report);

}  // namespace temper
