#include "tuner/device_track.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "core/median.h"
#include "quant/codec.h"

namespace temper::tune {
namespace {

constexpr size_t kMaxSampleRuns = 3;
constexpr double kSelfWarmingSeconds = 0.0005;
constexpr int64_t kWindows = 8;  // A large output is compared in these, which include both of its ends.
constexpr int64_t kWindowBytes = 32 << 10;
// Two correct kernels may round activations to 8 bits in different ways.
constexpr double kMaxRmsError = 0.03;
constexpr double kMaxElementError = 0.25;

class FixedSelector final : public Selector {
 public:
  explicit FixedSelector(const Choice& choice) : choice_(choice) {}
  std::optional<Selection> select(const Op& /*op*/, Families /*families*/) override {
    return Selection{.choice = choice_, .source = "forced"};
  }

 private:
  Choice choice_;
};

std::vector<float> floats_of(DType dtype, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / size_bytes(dtype, 1));
  decode(dtype, bytes.data(), values);
  return values;
}

// Written so that NaN fails.
bool is_close(std::span<const float> actual, std::span<const float> expected) {
  double power = 0;
  for (const double value : expected) power += value * value;
  const double rms = std::sqrt(power / expected.size());
  double error_power = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    if (!(error <= kMaxElementError * (rms + std::abs(expected[i])))) return false;
    error_power += error * error;
  }
  return error_power <= kMaxRmsError * kMaxRmsError * power;
}

}  // namespace

DeviceTrack::DeviceTrack(Backend& backend, std::span<const Plan> plans, std::span<const Choice> choices)
    : backend_(backend),
      plans_(plans),
      choices_(choices),
      checked_(plans.front().ops().back().operands()),
      programs_(choices.size() * plans.size()),
      warm_(choices.size()) {
  // Packs the weights and touches the memory, which would otherwise count against whoever came first.
  for (size_t plan = 0; plan < plans.size(); ++plan) program(0, plan);
  for (size_t plan = 0; plan < plans.size(); ++plan) run_next(0);
  warm_[0] = true;
}

Program& DeviceTrack::program(size_t candidate, size_t plan) {
  std::unique_ptr<Program>& program = programs_[candidate * plans_.size() + plan];
  FixedSelector selector(choices_[candidate]);
  if (!program) program = backend_.compile(plans_[plan], selector);
  return *program;
}

double DeviceTrack::run_next(size_t candidate) {
  const double seconds = program(candidate, turn_++ % plans_.size()).timed_run();
  seconds_spent_ += seconds;
  return seconds;
}

double DeviceTrack::sample(size_t candidate) {
  std::vector<double> runs = {run_next(candidate)};
  // A first run loads code, which is lost in a long one.
  if (!warm_[candidate] && runs[0] < kSelfWarmingSeconds) runs[0] = run_next(candidate);
  warm_[candidate] = true;
  for (double spent = runs[0]; spent < kSampleSeconds && runs.size() < kMaxSampleRuns;) {
    spent += runs.emplace_back(run_next(candidate));
  }
  return std::max(1e-3, median(runs) * 1e6 / plans_.front().ops().size());
}

std::vector<std::byte> DeviceTrack::output_of(size_t candidate) {
  const Plan& plan = plans_.front();
  for (const Value& written : checked_.writes) {
    if (std::ranges::count(checked_.reads, written.tensor, &Value::tensor) == 0 || !written) continue;
    const PlanTensor& state = plan.tensor(written);
    if (state_.empty()) {
      state_.resize(written.bytes());
      state.buffer->read(state.offset_bytes, state_);
    }
    state.buffer->write(state.offset_bytes, state_);
    break;
  }

  const Value& out = checked_.writes.front();
  const PlanTensor& tensor = plan.tensor(out);
  const int64_t windows = out.bytes() > kWindows * kWindowBytes ? kWindows : 1;
  const int64_t window_bytes = windows > 1 ? kWindowBytes : out.bytes();
  std::vector<std::byte> bytes(windows * window_bytes, std::byte{0xFF});  // NaN, unless the kernel overwrites it.
  const auto part = [&](int64_t window) { return std::span(bytes).subspan(window * window_bytes, window_bytes); };
  const auto offset = [&](int64_t window) {
    const int64_t element_bytes = size_bytes(out.dtype, 1);
    const int64_t spare = (out.bytes() - window_bytes) / element_bytes;
    return tensor.offset_bytes + spare * window / (kWindows - 1) * element_bytes;
  };
  for (int64_t window = 0; window < windows; ++window) tensor.buffer->write(offset(window), part(window));
  program(candidate, 0).run();
  for (int64_t window = 0; window < windows; ++window) tensor.buffer->read(offset(window), part(window));
  turn_ = 1;  // The first plan's operands are in the cache now.
  return bytes;
}

bool DeviceTrack::agrees_with_default(size_t candidate) {
  if (expected_.empty()) expected_ = output_of(0);
  const std::vector<std::byte> actual = output_of(candidate);
  const DType dtype = checked_.writes.front().dtype;
  if (!is_float(dtype)) return actual == expected_;
  if (plans_.front().row_kind() == RowKind::Decode && actual != expected_) return false;
  return is_close(floats_of(dtype, actual), floats_of(dtype, expected_));
}

void DeviceTrack::pause(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace temper::tune
