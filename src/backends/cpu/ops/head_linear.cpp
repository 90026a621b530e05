// A head's matrix is small, so a task takes all of it, for a few rows, and rounds their activations itself.

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/matrix_rows.h"
#include "ops/latent.h"

namespace temper::cpu {
namespace {

constexpr int kTaskRows = 64;

class HeadLinearLaunch {
 public:
  HeadLinearLaunch(Builder& builder, const HeadLinear& op, bool tiled)
      : op_(op),
        x_(builder.ref<const float>(op.x)),
        out_(builder.ref<float>(op.out)),
        matrix_(builder.packed_matrix(op.weight)),
        lanes_(builder.kernels().lanes) {
    product_ = product_for(builder.kernels(), op.weight, tiled);
    row_bytes_ = rounded_row_bytes(product_, op.inputs());
    sums_stride_ = round_up<int64_t>(op.outputs(), product_.strip_panels * lanes_);
    gathered_at_ = round_up<int64_t>(kTaskRows * sums_stride_ * sizeof(float), 256);
    rounded_at_ = gathered_at_ + round_up<int64_t>(sizeof(float) * kTileRows * op.inputs(), 256);
    strip_at_ = rounded_at_ + round_up(kTaskRows * row_bytes_, 256);
    panels_at_ = strip_at_ + std::max(kUsualStripBytes, kMaxExpandedBytes);
  }

  int64_t workspace_bytes() const { return panels_at_ + op_.outputs() / lanes_ * matrix_.layout.panel_bytes(); }

  void run(int64_t task, std::byte* workspace) const {
    const int64_t head = task % op_.heads();
    const int64_t first_row = task / op_.heads() * kTaskRows;
    const auto rows = static_cast<int>(std::min<int64_t>(op_.x.rows() - first_row, kTaskRows));
    const int64_t inputs = op_.inputs();
    const int64_t outputs = op_.outputs();
    const int64_t kept = op_.kept();
    const auto index = [&](int row) { return (first_row + row) * op_.heads() + head; };
    const auto x = [&](int row) { return x_.at(index(row) * (inputs + kept)); };

    auto* gathered = reinterpret_cast<float*>(workspace + gathered_at_);
    for (int first = 0; first < rows; first += kTileRows) {
      const int count = std::min(rows - first, kTileRows);
      for (int row = 0; row < count; ++row) std::copy_n(x(first + row), inputs, gathered + row * inputs);
      product_.prepare(gathered, inputs, count, workspace + rounded_at_ + first * row_bytes_);
    }
    auto* sums = reinterpret_cast<float*>(workspace);
    product_.multiply({.panels = panels_of(matrix_, lanes_, head * outputs, outputs, workspace + panels_at_),
                       .panel_bytes = matrix_.layout.panel_bytes(),
                       .panel_count = static_cast<int>(outputs / lanes_),
                       .blocks = inputs / product_.block_inputs,
                       .activations = workspace + rounded_at_,
                       .rows = rows,
                       .sums = sums,
                       .sums_stride = sums_stride_,
                       .prefetch_bytes = kUsualPrefetchBytes,
                       .strip_bytes = kUsualStripBytes,
                       .workspace = workspace + strip_at_});
    for (int row = 0; row < rows; ++row) {
      float* rest = std::copy_n(sums + row * sums_stride_, outputs, out_.at(index(row) * (outputs + kept)));
      std::copy_n(x(row) + inputs, kept, rest);
    }
  }

 private:
  HeadLinear op_;
  Ref<const float> x_;
  Ref<float> out_;
  Matrix matrix_;
  int64_t lanes_;
  Product product_;
  int64_t row_bytes_;  // Of rounded activations.
  int64_t sums_stride_;
  // Offsets in a workspace, which starts with the sums.
  int64_t gathered_at_;
  int64_t rounded_at_;
  int64_t strip_at_;
  int64_t panels_at_;
};

int64_t task_count(const HeadLinear& op) { return ceil_div(op.x.rows(), kTaskRows) * op.heads(); }

// The direct product unpacks a weight for each tile of rows, and the tiled one once, at a higher price.
double estimate(const Machine& machine, const HeadLinear& op, bool tiled) {
  const int64_t rows = op.x.rows();
  const double unpacking = tiled ? 8.0 * ceil_div(rows, kTaskRows) : 2.0 * ceil_div(rows, kTileRows);
  const double vectors = static_cast<double>(op.weight.shape.elements()) / machine.kernels->lanes;
  return machine.stage_time(task_count(op), vectors * (rows + unpacking) / Machine::kVectorOpsPerMicrosecond);
}

}  // namespace

void add_head_linear(Registry<Builder>& registry, const Machine& machine) {
  registry.add(
      {.op = HeadLinear::kName,
       .name = "heads",
       .version = 2,
       .parameters = {{"tiled", {0, 1}}},
       .estimate = [=](const Op& op,
                       const Config& config) { return estimate(machine, op.as<HeadLinear>(), config[0] != 0); }},
      [](Builder& builder, const Op& op, const Config& config) {
        const auto& product = op.as<HeadLinear>();
        const auto launch = std::make_shared<const HeadLinearLaunch>(builder, product, config[0] != 0);
        builder.add_stage(task_count(product), launch->workspace_bytes(),
                          [launch](int64_t task, std::byte* workspace) { launch->run(task, workspace); });
      });
}

}  // namespace temper::cpu
