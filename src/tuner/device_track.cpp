#include "tuner/device_track.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "quant/codec.h"

namespace temper::tune {
namespace {

constexpr double kSampleSeconds = 0.0006;  // A shorter run is repeated,
constexpr size_t kMaxSampleRuns = 5;       // up to this often.
constexpr double kSelfWarmingSeconds = 0.01;
constexpr int64_t kWindows = 8;  // A large output is compared in these, which include both of its ends.
constexpr int64_t kWindowBytes = 128 << 10;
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

DeviceTrack::DeviceTrack(Backend& backend, const Plan& plan, std::span<const Choice> choices)
    : plan_(plan), out_(plan.ops().back().operands().writes.front()), warm_(choices.size()) {
  for (const Choice& choice : choices) {
    FixedSelector selector(choice);
    programs_.push_back(backend.compile(plan, selector));
  }
}

double DeviceTrack::sample(size_t candidate) {
  Program& program = *programs_[candidate];
  std::vector<double> runs = {program.timed_run()};
  // A first run loads code and touches memory. In a long one that is lost, unless it is the first of all.
  if (!warm_[candidate] && (candidate == 0 || runs[0] < kSelfWarmingSeconds)) runs[0] = program.timed_run();
  warm_[candidate] = true;
  for (double spent = runs[0]; spent < kSampleSeconds && runs.size() < kMaxSampleRuns;) {
    spent += runs.emplace_back(program.timed_run());
  }
  return std::max(1e-3, median(runs) * 1e6 / plan_.ops().size());
}

std::vector<std::byte> DeviceTrack::output_of(size_t candidate) {
  const PlanTensor& tensor = plan_.tensor(out_);
  const int64_t windows = out_.bytes() > kWindows * kWindowBytes ? kWindows : 1;
  const int64_t window_bytes = windows > 1 ? kWindowBytes : out_.bytes();
  std::vector<std::byte> bytes(windows * window_bytes, std::byte{0xFF});  // NaN, unless the kernel overwrites it.
  const auto part = [&](int64_t window) { return std::span(bytes).subspan(window * window_bytes, window_bytes); };
  const auto offset = [&](int64_t window) {
    const int64_t element_bytes = size_bytes(out_.dtype, 1);
    const int64_t spare = (out_.bytes() - window_bytes) / element_bytes;
    return tensor.offset_bytes + spare * window / (kWindows - 1) * element_bytes;
  };
  for (int64_t window = 0; window < windows; ++window) tensor.buffer->write(offset(window), part(window));
  programs_[candidate]->run();
  for (int64_t window = 0; window < windows; ++window) tensor.buffer->read(offset(window), part(window));
  return bytes;
}

bool DeviceTrack::agrees_with_default(size_t candidate) {
  if (expected_.empty()) expected_ = output_of(0);
  const std::vector<std::byte> actual = output_of(candidate);
  if (!is_float(out_.dtype)) return actual == expected_;
  if (plan_.row_kind() == RowKind::Decode && actual != expected_) return false;
  return is_close(floats_of(out_.dtype, actual), floats_of(out_.dtype, expected_));
}

void DeviceTrack::pause(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace temper::tune
