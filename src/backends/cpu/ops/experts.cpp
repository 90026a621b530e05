// The picks are sorted by expert into groups, and each group is then a small Linear: its rows are rounded into tiles,
// and a task multiplies them by a few strips of that expert's matrix. A small group takes the direct product and a
// large one the tiled, which give the same bits.

#include "ops/experts.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/matrix_rows.h"

namespace temper::cpu {
namespace {

constexpr int kMaxGroupRows = 128;

class GroupedProducts {
 public:
  // Receives the sums of one pick for `columns` outputs from `column`. Those of a second matrix are at `second`.
  using Finish = std::function<void(int64_t pick, int64_t column, int columns, const float* sums, const float* second)>;

  GroupedProducts(Builder& builder, const Config& config, const Value& x, const Value& picks,
                  const std::vector<const ExpertMatrices*>& matrices)
      : lanes_(builder.kernels().lanes),
        tiled_rows_(config[1]),
        inputs_(x.columns()),
        outputs_(matrices[0]->outputs()),
        sharing_(picks.shape.elements() / x.rows()),
        x_(builder.ref<const float>(x)),
        picks_(builder.ref<const int32_t>(picks)),
        order_(picks.shape.elements()),
        ends_(matrices[0]->count()) {
    const int64_t most_groups = std::min(std::ssize(ends_), std::ssize(order_)) + std::ssize(order_) / kMaxGroupRows;
    groups_.reserve(most_groups);
    int strip_panels = 1;
    for (const ExpertMatrices* source : matrices) {
      Factor factor{.products = &products_for(builder.kernels(), source->dtype()), .offset = staging_bytes_};
      for (const Value& slab : source->slabs) factor.slabs.push_back(builder.packed_matrix(slab));
      const PanelLayout& layout = factor.slabs[0].layout;
      for (const Product& product : {factor.products->direct, factor.products->tiled}) {
        factor.row_bytes = std::max(factor.row_bytes, rounded_row_bytes(product, inputs_));
        strip_panels = std::lcm(strip_panels, product.strip_panels);
      }
      panel_bytes_ = std::max(panel_bytes_, layout.panel_bytes());
      if (!factors_.empty() && factors_[0].products == factor.products) {
        factor.offset = 0;  // The same rounding serves both.
      } else {
        staging_bytes_ += round_up((std::ssize(order_) + most_groups * kTileRows) * factor.row_bytes, 256);
      }
      factors_.push_back(std::move(factor));
    }
    task_columns_ = int64_t{config[0]} * strip_panels * lanes_;
    column_tasks_ = ceil_div(outputs_, task_columns_);
  }

  int64_t staging_bytes() const { return staging_bytes_; }

  // `staging` starts with staging_bytes() for these stages.
  static void add_stages(Builder& builder, const std::shared_ptr<GroupedProducts>& self, const Ref<std::byte>& staging,
                         const Finish& finish) {
    builder.add_stage([self] { return self->sort(); }, kTileRows * self->inputs_ * int64_t{sizeof(float)},
                      [=](int64_t group, std::byte* workspace) {
                        self->round(self->groups_[group], staging.get(), reinterpret_cast<float*>(workspace));
                      });
    builder.add_stage(
        [self] { return std::ssize(self->groups_) * self->column_tasks_; },
        self->panels_offset() + self->task_columns_ / self->lanes_ * self->panel_bytes_,
        [=](int64_t task, std::byte* workspace) { self->multiply(task, staging.get(), workspace, finish); });
  }

 private:
  struct Factor {
    std::vector<Matrix> slabs;
    const Products* products;
    int64_t offset;  // Of its rounded activations, in the staging.
    int64_t row_bytes = 0;
  };

  struct Group {
    int expert;
    int rows;
    int64_t first;       // In `order_`.
    int64_t staged_row;  // Each group starts a tile.
  };

  // A counting sort. Returns the number of groups.
  int64_t sort() {
    const std::span picks(picks_.get(), order_.size());
    std::ranges::fill(ends_, 0);
    for (const int32_t expert : picks) ++ends_[expert];
    std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), int64_t{0});
    for (int64_t pick = 0; pick < std::ssize(picks); ++pick) order_[ends_[picks[pick]]++] = pick;

    groups_.clear();
    int64_t first = 0;
    int64_t staged_row = 0;
    for (int expert = 0; expert < std::ssize(ends_); ++expert) {
      while (first < ends_[expert]) {
        const auto rows = static_cast<int>(std::min<int64_t>(ends_[expert] - first, kMaxGroupRows));
        groups_.push_back({expert, rows, first, staged_row});
        first += rows;
        staged_row += round_up(rows, kTileRows);
      }
    }
    return std::ssize(groups_);
  }

  const Product& product_for(const Factor& factor, const Group& group) const {
    return group.rows >= tiled_rows_ ? factor.products->tiled : factor.products->direct;
  }

  void round(const Group& group, std::byte* staging, float* gathered) const {
    for (int first = 0; first < group.rows; first += kTileRows) {
      const int rows = std::min(group.rows - first, kTileRows);
      for (int row = 0; row < rows; ++row) {
        std::copy_n(x_.at(order_[group.first + first + row] / sharing_ * inputs_), inputs_, gathered + row * inputs_);
      }
      for (const Factor& factor : factors_) {
        if (&factor != factors_.data() && factor.offset == 0) continue;
        const Product& product = product_for(factor, group);
        product.prepare(gathered, inputs_, rows,
                        staging + factor.offset + group.staged_row * factor.row_bytes +
                            first * rounded_row_bytes(product, inputs_));
      }
    }
  }

  // The workspace holds two matrices' sums, an expanded strip, and the panels of weights that are not packed.
  int64_t sums_floats() const { return kMaxGroupRows * task_columns_; }
  int64_t strip_offset() const { return 2 * sums_floats() * int64_t{sizeof(float)}; }
  int64_t panels_offset() const { return strip_offset() + std::max(kUsualStripBytes, kMaxExpandedBytes); }

  void multiply(int64_t task, const std::byte* staging, std::byte* workspace, const Finish& finish) const {
    const Group& group = groups_[task / column_tasks_];
    const int64_t column = task % column_tasks_ * task_columns_;
    const auto columns = static_cast<int>(std::min(outputs_ - column, task_columns_));
    auto* sums = reinterpret_cast<float*>(workspace);
    for (int64_t index = 0; index < std::ssize(factors_); ++index) {
      const Factor& factor = factors_[index];
      const int64_t in_slab = std::ssize(ends_) / std::ssize(factor.slabs);
      const Matrix& slab = factor.slabs[group.expert / in_slab];
      const Product& product = product_for(factor, group);
      const std::byte* panels =
          panels_of(slab, lanes_, group.expert % in_slab * outputs_ + column, columns, workspace + panels_offset());
      product.multiply({.panels = panels,
                        .panel_bytes = slab.layout.panel_bytes(),
                        .panel_count = columns / lanes_,
                        .blocks = inputs_ / product.block_inputs,
                        .activations = staging + factor.offset + group.staged_row * factor.row_bytes,
                        .rows = group.rows,
                        .sums = sums + index * sums_floats(),
                        .sums_stride = task_columns_,
                        .prefetch_bytes = kUsualPrefetchBytes,
                        .strip_bytes = kUsualStripBytes,
                        .workspace = workspace + strip_offset(),
                        .next_panels = panels + columns / lanes_ * slab.layout.panel_bytes()});
    }
    for (int row = 0; row < group.rows; ++row, sums += task_columns_) {
      finish(order_[group.first + row], column, columns, sums, sums + sums_floats());
    }
  }

  int lanes_;
  int tiled_rows_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t sharing_;  // The neighbouring picks that read one row of x.
  Ref<const float> x_;
  Ref<const int32_t> picks_;
  std::vector<Factor> factors_;
  int64_t staging_bytes_ = 0;
  int64_t panel_bytes_ = 0;
  int64_t task_columns_ = 0;
  int64_t column_tasks_ = 0;

  // Of the step that is running.
  std::vector<int64_t> order_;  // The picks, by expert.
  std::vector<int64_t> ends_;   // Of each expert's, in `order_`.
  std::vector<Group> groups_;
};

void record_up(Builder& builder, const Op& problem, const Config& config) {
  const auto& op = problem.as<ExpertsUp>();
  const auto products =
      std::make_shared<GroupedProducts>(builder, config, op.x, op.picks, std::vector{&op.gate, &op.up});
  GroupedProducts::add_stages(
      builder, products, builder.staging(products->staging_bytes()),
      [epilogue = builder.kernels().epilogue, out = builder.ref<float>(op.out), outputs = op.up.outputs()](
          int64_t pick, int64_t column, int columns, const float* gate, const float* up) {
        epilogue({.sums = gate, .up = up, .out = out.at(pick * outputs + column), .rows = 1, .columns = columns});
      });
}

// The picks' results wait in the staging, so that a last stage can add them in order.
void record_down(Builder& builder, const Op& problem, const Config& config) {
  const auto& op = problem.as<ExpertsDown>();
  const int64_t used = op.picks.columns();
  const int64_t outputs = op.down.outputs();
  const auto products = std::make_shared<GroupedProducts>(builder, config, op.x, op.picks, std::vector{&op.down});
  const Ref<std::byte> staging = builder.staging(products->staging_bytes() + used * op.out.bytes());
  const Ref<float> terms{.arena = staging.arena, .offset_bytes = staging.offset_bytes + products->staging_bytes()};
  GroupedProducts::add_stages(builder, products, staging,
                              [=](int64_t pick, int64_t column, int columns, const float* sums, const float*) {
                                std::copy_n(sums, columns, terms.at(pick * outputs + column));
                              });

  const Ref<const float> weights = builder.ref<const float>(op.weights);
  const Ref<const float> residual = builder.ref<const float>(op.residual);
  const Ref<float> out = builder.ref<float>(op.out);
  builder.add_row_stage(op.out.rows(), kTileRows, 0, [=](int64_t row, std::byte*) {
    float* sums = out.at(row * outputs);
    std::fill_n(sums, outputs, 0.0F);
    const auto add = [&](float weight, const float* term) {
      for (int64_t i = 0; i < outputs; ++i) sums[i] += weight * term[i];
    };
    for (int64_t pick = row * used; pick < (row + 1) * used; ++pick) add(*weights.at(pick), terms.at(pick * outputs));
    if (const float* start = residual.at(row * outputs)) add(1, start);
  });
}

// Expanding a strip pays from about three tiles of rows.
double estimate(const Machine& machine, const Op& op, const Config& config, const Value& picks,
                const ExpertMatrices& matrices) {
  const Cost cost = op.cost();
  const double products = cost.flops / (3 * machine.kernels->lanes * Machine::kVectorOpsPerMicrosecond);
  const double tasks =
      expected_experts(picks, matrices.count()) * ceil_div(matrices.outputs(), 2 * config[0] * machine.kernels->lanes);
  return machine.stage_time(tasks, std::max(cost.bytes / Machine::kBytesPerMicrosecond, products)) *
         (1 + std::abs(std::log2(config[1] / 12.0)) / 32);
}

template <class T>
KernelFamily grouped_family(const Machine& machine, ExpertMatrices T::* matrices) {
  return {.op = T::kName,
          .name = "grouped",
          .version = 2,
          .parameters = {{"task_strips", {2, 8}}, {"tiled_rows", {5, 13, 33}}},
          .estimate = [=](const Op& op, const Config& config) {
            return estimate(machine, op, config, op.as<T>().picks, op.as<T>().*matrices);
          }};
}

}  // namespace

void add_experts(Registry<Builder>& registry, const Machine& machine) {
  registry.add(grouped_family(machine, &ExpertsUp::up), record_up);
  registry.add(grouped_family(machine, &ExpertsDown::down), record_down);
}

}  // namespace temper::cpu
