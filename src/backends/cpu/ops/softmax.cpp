// A task holds a whole row as floats in the cache, and so reads it once. Where there are too few rows for the threads,
// or rows too long to hold, one stage sums slices of them and a second reads each slice again to write it.

#include "ops/softmax.h"

#include <cmath>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/float_tensor.h"

namespace temper::cpu {
namespace {

constexpr int64_t kMaxHeldElements = 1 << 20;
constexpr double kOpsEachVector = 24;

class SoftmaxLaunch {
 public:
  SoftmaxLaunch(Builder& builder, const Softmax& op)
      : kernels_(builder.kernels().tensors),
        op_(op),
        width_(op.x.columns()),
        mask_rows_(op.mask.rows()),
        x_(builder, op.x),
        mask_(builder, op.mask),
        out_(builder, op.out) {}

  ScoreSum hold(int64_t row, int64_t first, int64_t count, std::byte* workspace) const {
    return kernels_->sum_scores({.x = x_.run(row * width_ + first),
                                 .mask = op_.mask ? mask_.run(row % mask_rows_ * width_ + first) : FloatRun{},
                                 .count = count,
                                 .scale = op_.scale,
                                 .log = op_.log,
                                 .held = reinterpret_cast<float*>(workspace),
                                 .out = out_.at(row * width_ + first)});
  }

  // Of the elements that hold() left, whose sum was `own`.
  void write(int64_t row, int64_t first, int64_t count, const std::byte* workspace, ScoreSum own,
             ScoreSum whole) const {
    const float shift = own.largest - whole.largest;
    float factor = 1;
    float addend = 0;
    if (whole.total != 0 && op_.log) addend = shift - std::log(whole.total);
    if (whole.total != 0 && !op_.log) factor = (shift == 0 ? 1 : std::exp(shift)) / whole.total;
    kernels_->narrow(reinterpret_cast<const float*>(workspace), count, factor, addend, out_.dtype(),
                     out_.at(row * width_ + first));
  }

 private:
  const TensorKernels* kernels_;
  Softmax op_;
  int64_t width_;
  int64_t mask_rows_;
  FloatTensor x_;
  FloatTensor mask_;
  FloatTensor out_;
};

ScoreSum merged(std::span<const ScoreSum> parts) {
  const float largest = std::ranges::max(parts, {}, &ScoreSum::largest).largest;
  double total = 0;
  for (const ScoreSum& part : parts) total += part.total * std::exp(part.largest - largest);
  return {.largest = largest, .total = static_cast<float>(total)};
}

int64_t held_bytes(int64_t count) { return 4 * round_up(count, 64); }
int task_rows(const Softmax& op, const Config& config) { return ceil_div<int64_t>(config[0], op.x.columns()); }

double work_time(const Machine& machine, const Op& op) {
  const double vectors = static_cast<double>(op.as<Softmax>().x.shape.elements()) / machine.kernels->lanes;
  return op.cost().bytes / Machine::kBytesPerMicrosecond + kOpsEachVector * vectors / Machine::kVectorOpsPerMicrosecond;
}

void record_rows(Builder& builder, const Op& op, const Config& config) {
  const auto& softmax = op.as<Softmax>();
  const int64_t width = softmax.x.columns();
  builder.add_row_stage(softmax.x.rows(), task_rows(softmax, config), held_bytes(width),
                        [launch = SoftmaxLaunch(builder, softmax), width](int64_t row, std::byte* workspace) {
                          const ScoreSum sum = launch.hold(row, 0, width, workspace);
                          launch.write(row, 0, width, workspace, sum, sum);
                        });
}

void record_slices(Builder& builder, const Op& op, const Config& config) {
  const auto& softmax = op.as<Softmax>();
  const SoftmaxLaunch launch(builder, softmax);
  const int64_t width = softmax.x.columns();
  const int64_t length = config[0];
  const int64_t slices = ceil_div(width, length);
  const int64_t tasks = softmax.x.rows() * slices;
  const Ref<std::byte> staging = builder.staging(tasks * int64_t{sizeof(ScoreSum)});
  for (const bool writes : {false, true}) {
    builder.add_stage(tasks, held_bytes(length), [=](int64_t task, std::byte* workspace) {
      const int64_t row = task / slices;
      const int64_t first = task % slices * length;
      const int64_t count = std::min(length, width - first);
      auto* sums = reinterpret_cast<ScoreSum*>(staging.get());
      const ScoreSum own = launch.hold(row, first, count, workspace);
      if (writes) {
        launch.write(row, first, count, workspace, own, merged(std::span(sums + row * slices, slices)));
      } else {
        sums[task] = own;
      }
    });
  }
}

}  // namespace

void add_softmax(Registry<Builder>& registry, const Machine& machine) {
  registry.add({.op = Softmax::kName,
                .name = "rows",
                .version = 2,
                .parameters = {{"task_elements", {2048, 32768, 1 << 20}}},
                .legal = [](const Op& op, const Config&) { return op.as<Softmax>().x.columns() <= kMaxHeldElements; },
                .estimate =
                    [=](const Op& op, const Config& config) {
                      const auto& softmax = op.as<Softmax>();
                      // A task's first row has not been fetched ahead.
                      const int64_t rows = std::min<int64_t>(task_rows(softmax, config), softmax.x.rows());
                      return machine.stage_time(ceil_div(softmax.x.rows(), rows),
                                                (1 + 0.3 / rows) * work_time(machine, op));
                    }},
               record_rows);
  registry.add({.op = Softmax::kName,
                .name = "slices",
                .version = 2,
                .parameters = {{"task_elements", {4096, 32768}}},
                .legal = [](const Op& op, const Config& config) { return op.as<Softmax>().x.columns() > config[0]; },
                .estimate =
                    [=](const Op& op, const Config& config) {
                      const Value& x = op.as<Softmax>().x;
                      return 2 * machine.stage_time(x.rows() * ceil_div(x.columns(), config[0]),
                                                    0.8 * work_time(machine, op));
                    }},
               record_slices);
}

}  // namespace temper::cpu
