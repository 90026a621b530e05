#include "tuner/checker.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <limits>
#include <optional>

#include "core/log.h"
#include "dispatch/registry.h"
#include "quant/codec.h"
#include "tuner/forcing_selector.h"
#include "tuner/reference_backend.h"

namespace temper {
namespace {

using Role = Workload::Role;

constexpr std::byte kPoison{0xFF};            // NaN in every float type and block scale, and -1 as an index.
constexpr int64_t kMaxPoisonBytes = 1 << 28;  // A larger cache is there for its addresses, and stays untouched.
constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::vector<std::byte> read_all(Buffer& buffer) {
  std::vector<std::byte> bytes(buffer.size());
  buffer.read(0, bytes);
  return bytes;
}

// Indices in the cases stay under 2^24, so a float holds them exactly.
std::vector<float> to_floats(const Value& value, std::span<const std::byte> bytes) {
  std::vector<float> floats(value.shape.elements());
  if (value.dtype == DType::I32) {
    std::copy_n(reinterpret_cast<const int32_t*>(bytes.data()), floats.size(), floats.begin());
  } else {
    decode(value.dtype, bytes.data(), floats);
  }
  return floats;
}

// The error as a share of the tolerance. NaN and infinities must match exactly.
float excess(float actual, float expected, float tolerance) {
  if (actual == expected || std::isinf(tolerance) || (std::isnan(actual) && std::isnan(expected))) return 0;
  const float share = std::abs(actual - expected) / tolerance;
  return std::isnan(share) ? kInfinity : share;
}

std::string place_of(const Value& value, int64_t element) {
  return fmt::format("[{}, {}] of {}", element / value.columns(), element % value.columns(), value.shape.str());
}

// The first specified element of `value` whose bits differ between two copies.
std::optional<int64_t> first_unequal(const Value& value, std::span<const float> tolerances, const std::byte* left,
                                     const std::byte* right) {
  const int64_t width = size_bytes(value.dtype, 1);
  for (int64_t i = 0; i < std::ssize(tolerances); ++i) {
    if (!std::isinf(tolerances[i]) && std::memcmp(left + i * width, right + i * width, width) != 0) return i;
  }
  return std::nullopt;
}

}  // namespace

Trial::Trial(const Case& source, const Rounding& rounding) : op_(source.op), workload_(source.row_kind, source.seed()) {
  source.record(workload_);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const Plan plan = workload_.plan_on(*reference);
  CostModelSelector selector;
  reference->compile(plan, selector)->run();

  for (const Workload::Tensor& tensor : workload_.tensors()) {
    if (tensor.role != Role::Output) continue;
    Output output{.value = tensor.value,
                  .expected = to_floats(tensor.value, read_all(*plan.tensor(tensor.value).buffer))};
    output.tolerances.resize(output.expected.size());
    if (tensor.tolerance) {
      const std::vector<double> tolerances = tensor.tolerance(view_of(plan), rounding);
      TEMPER_ASSERT(tolerances.size() == output.expected.size());
      for (size_t i = 0; i < tolerances.size(); ++i) {
        output.tolerances[i] = std::isfinite(output.expected[i]) ? static_cast<float>(tolerances[i]) : 0;
      }
    }
    outputs_.push_back(std::move(output));
  }
  TEMPER_ASSERT(!outputs_.empty());
}

void Trial::poison(const Plan& plan) const {
  static const Pattern kPattern = std::make_shared<const Bytes>(1 << 22, kPoison);
  for (const Workload::Tensor& tensor : workload_.tensors()) {
    if (tensor.role == Role::Output || (tensor.role == Role::Cache && tensor.value.bytes() <= kMaxPoisonBytes)) {
      fill(*plan.tensor(tensor.value).buffer, kPattern);
    }
  }
}

std::string Trial::find_error(std::span<const Bytes> results, double& tolerance_used) const {
  float worst_of_all = 0;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const auto& [value, expected, tolerances] = outputs_[index];
    const std::vector<float> actual = to_floats(value, results[index]);
    int64_t wrong = 0;
    int64_t worst_at = 0;
    float worst = 0;
    for (int64_t i = 0; i < std::ssize(actual); ++i) {
      const float share = excess(actual[i], expected[i], tolerances[i]);
      wrong += share > 1;
      if (share > worst) std::tie(worst, worst_at) = std::pair(share, i);
    }
    if (wrong > 0) {
      return fmt::format("output {} has {} wrong of {}; at {} it is {:.7g}, not {:.7g} +- {:.2g}", index, wrong,
                         actual.size(), place_of(value, worst_at), actual[worst_at], expected[worst_at],
                         tolerances[worst_at]);
    }
    if (std::ranges::count(std::span(results[index]).last(Workload::kGuardBytes), kPoison) != Workload::kGuardBytes) {
      return fmt::format("output {} was written past its end", index);
    }
    worst_of_all = std::max(worst_of_all, worst);
  }
  tolerance_used = std::max<double>(tolerance_used, worst_of_all);
  return {};
}

std::string Trial::find_unequal_twin(std::span<const Bytes> results) const {
  const auto index_of = [&](const Value& value) {
    return std::ranges::find(outputs_, value.tensor, [](const Output& at) { return at.value.tensor; }) -
           outputs_.begin();
  };
  for (const auto& [whole, first_element, part] : workload_.twins()) {
    const std::byte* among_others = results[index_of(whole)].data() + size_bytes(whole.dtype, first_element);
    const std::byte* alone = results[index_of(part)].data();
    if (const auto at = first_unequal(part, outputs_[index_of(part)].tolerances, among_others, alone)) {
      return fmt::format("a decode row has other bits when it is alone, at {}", place_of(whole, first_element + *at));
    }
  }
  return {};
}

std::string Trial::find_difference(std::span<const Bytes> results, std::span<const Bytes> earlier) const {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Output& output = outputs_[index];
    if (const auto at = first_unequal(output.value, output.tolerances, results[index].data(), earlier[index].data())) {
      return fmt::format("output {} at {}", index, place_of(output.value, *at));
    }
  }
  return {};
}

std::string Trial::find_changed_input(const Plan& plan) const {
  for (const Workload::Tensor& tensor : workload_.tensors()) {
    if (tensor.role == Role::Input && read_all(*plan.tensor(tensor.value).buffer) != *tensor.contents) {
      return fmt::format("the input of shape {} was overwritten", tensor.value.shape.str());
    }
  }
  return {};
}

CheckResult Trial::run(Backend& backend) const {
  CheckResult result;
  ForcingSelector selector(op_);
  try {
    const Plan plan = workload_.plan_on(backend);
    std::vector<Bytes> accepted;  // From the first configuration that passed.
    std::string accepted_name;
    do {
      poison(plan);
      const std::unique_ptr<Program> program = backend.compile(plan, selector);
      log_debug("  {}", selector.str());
      program->run();
      std::vector<Bytes> results;
      results.reserve(outputs_.size());
      for (const Output& output : outputs_) results.push_back(read_all(*plan.tensor(output.value).buffer));
      ++result.configurations;
      if (results == accepted) continue;

      std::string fault = find_error(results, result.tolerance_used);
      if (fault.empty()) fault = find_unequal_twin(results);
      if (fault.empty() && !accepted.empty() && workload_.row_kind() == RowKind::Decode) {
        const std::string place = find_difference(results, accepted);
        if (!place.empty()) fault = fmt::format("decode rows have other bits than from {}: {}", accepted_name, place);
      }
      if (!fault.empty()) {
        result.notes.push_back(fmt::format("{}: {}", selector.str(), fault));
      } else if (accepted.empty()) {
        accepted = std::move(results);
        accepted_name = selector.str();
      }
    } while (selector.advance());
    if (std::string fault = find_changed_input(plan); !fault.empty()) result.notes.push_back(std::move(fault));
  } catch (const std::exception& error) {
    // Once a configuration has run, a refusal means that another was called legal and is not.
    const bool refused = dynamic_cast<const Unsupported*>(&error) || dynamic_cast<const OutOfMemory*>(&error);
    if (refused && result.configurations == 0) return {.verdict = Verdict::Skipped, .notes = {error.what()}};
    result.notes.push_back(fmt::format("{}: {}", selector.str(), error.what()));
  }
  if (!result.notes.empty()) result.verdict = Verdict::Failed;
  return result;
}

// References and kernels take turns, a batch at a time, so that they do not fight over the CPU's cores.
void check(Backend& backend, std::span<const Case> cases, int threads,
           const std::function<void(const Case&, const CheckResult&)>& report) {
  const Rounding rounding = rounding_of(backend.device());
  while (!cases.empty()) {
    const std::span<const Case> batch = cases.first(std::min<size_t>(cases.size(), 8 * threads));
    cases = cases.subspan(batch.size());

    std::vector<std::optional<Trial>> trials(batch.size());
    std::atomic<size_t> next = 0;
    std::vector<std::future<void>> workers(threads);
    for (std::future<void>& worker : workers) {
      worker = std::async(std::launch::async, [&] {
        for (size_t i = next++; i < batch.size(); i = next++) trials[i].emplace(batch[i], rounding);
      });
    }
    for (std::future<void>& worker : workers) worker.get();

    for (size_t i = 0; i < batch.size(); ++i) {
      log_debug("{}", batch[i].title());
      report(batch[i], trials[i]->run(backend));
      trials[i].reset();
    }
  }
}

}  // namespace temper
