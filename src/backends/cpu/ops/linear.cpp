// Two stages: round the activations, once for each kind that the weights need; then multiply. A task of the second
// owns some rows and a few strips of one projection's outputs, or of both if they are gated, and writes them finished.
// An adapter's first factor is applied in the first stage, and its second to the sums of each task.

#include "ops/linear.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/low_rank.h"
#include "backends/cpu/ops/matrix_rows.h"

namespace temper::cpu {
namespace {

constexpr int kDirectTaskRows = 32;
constexpr std::array kTiledTaskRows = {64, 256, 512};

struct Tiling {
  bool tiled = false;
  int task_rows = kDirectTaskRows;
  int task_strips = 1;
  int prefetch_bytes = 0;
  int strip_bytes = 0;
};

Tiling direct_tiling(const Config& config) { return {.task_strips = config[0], .prefetch_bytes = config[1]}; }

Tiling tiled_tiling(const Config& config) {
  return {.tiled = true, .task_rows = config[0], .task_strips = config[1], .strip_bytes = config[2] << 10};
}

class LinearLaunch {
 public:
  LinearLaunch(Builder& builder, const Linear& op, const Tiling& tiling)
      : kernels_(builder.kernels()),
        tiling_(tiling),
        gated_(op.gated),
        rows_(op.x.rows()),
        inputs_(op.x.columns()),
        outputs_(op.outputs()),
        x_(builder.ref<const float>(op.x)),
        residual_(builder.ref<const float>(op.residual)),
        out_(builder.ref<float>(op.out)),
        down_(builder, op),
        staging_bytes_(round_up(down_.narrow_bytes(), 256)) {
    int strip_panels = 1;
    int64_t first_rank = 0;
    for (const auto& [weight, bias, low_rank] : op.projections) {
      const Product& product = product_for(kernels_, weight, tiling.tiled);
      factors_.push_back({builder.packed_matrix(weight), builder.ref<const float>(bias), rounding_for(product),
                          &product, weight.rows()});
      strip_panels = std::lcm(strip_panels, product.strip_panels);
      if (!low_rank) continue;
      const auto rank = static_cast<int>(low_rank->up.columns());
      factors_.back().up = {builder.packed_matrix(low_rank->up), kernels_.tensors->low_rank(low_rank->up.dtype),
                            first_rank, rank};
      first_rank += rank;
    }
    task_columns_ = tiling.task_strips * strip_panels * kernels_.lanes;
    for (const Factor& factor : std::span(factors_).first(gated_ ? 1 : factors_.size())) {
      column_tasks_ += ceil_div(factor.outputs, task_columns_);
    }
    sums_floats_ = round_up(std::min<int64_t>(rows_, tiling.task_rows), 16) * task_columns_;
    staging_ = builder.staging(staging_bytes_);
  }

  int64_t preparing_tasks() const { return rounding_tasks() + down_.tasks(); }
  int64_t product_tasks() const { return ceil_div(rows_, tiling_.task_rows) * column_tasks_; }

  // Two tiles of sums, an expanded strip, and the panels of any weight that is not packed.
  int64_t workspace_bytes() const {
    int64_t panel_bytes = 0;
    const auto make_room = [&](const Matrix& matrix) {
      if (matrix.panels() == nullptr) panel_bytes = std::max(panel_bytes, matrix.layout.panel_bytes());
    };
    for (const Factor& factor : factors_) {
      make_room(factor.matrix);
      if (factor.up) make_room(factor.up->matrix);
    }
    return panels_offset() + task_columns_ / kernels_.lanes * panel_bytes;
  }

  // Each tile's rounding is followed by its share of the adapter's tasks, which read the same rows.
  void prepare(int64_t task) const {
    const int64_t tile_tasks = preparing_tasks() / rounding_tasks();
    const int64_t tile = task / tile_tasks;
    if (task % tile_tasks > 0) return down_.run(task - tile - 1, narrow());
    const int rows = static_cast<int>(std::min<int64_t>(rows_ - tile * kTileRows, kTileRows));
    for (const Rounding& rounding : roundings_) {
      rounding.product->prepare(x_.at(tile * kTileRows * inputs_), inputs_, rows,
                                activations(rounding, tile * kTileRows));
    }
  }

  // What some tasks read of the first one's matrix.
  std::span<const std::byte> weights(int64_t first_task, int64_t end_task) const {
    const Tile tile = tile_of(first_task);
    const std::byte* panels = packed_panels(*tile.factor, tile.column);
    if (panels == nullptr) return {};
    const int64_t columns = std::min((end_task - first_task) * task_columns_, tile.factor->outputs - tile.column);
    return {panels, static_cast<size_t>(columns * tile.factor->matrix.layout.row_bytes())};
  }

  void multiply(int64_t task, std::byte* workspace) const {
    const Tile tile = tile_of(task);
    const Factor* factor = tile.factor;
    auto* sums = reinterpret_cast<float*>(workspace);
    float* up = gated_ ? sums + sums_floats_ : nullptr;
    // A thread's tasks follow one another, so its next is likely to be this one's neighbour.
    const std::byte* following = packed_panels(*factor, tile.column + task_columns_);
    project(*factor, tile, gated_ ? packed_panels(factor[1], tile.column) : following, sums, workspace);
    if (gated_) project(factor[1], tile, following, up, workspace);
    const int64_t corner = tile.row * outputs_ + tile.first_output + tile.column;
    kernels_.epilogue({.sums = sums,
                       .bias = factor->bias.at(tile.column),
                       .up = up,
                       .up_bias = gated_ ? factor[1].bias.at(tile.column) : nullptr,
                       .sums_stride = task_columns_,
                       .residual = residual_.at(corner),
                       .out = out_.at(corner),
                       .out_stride = outputs_,
                       .rows = tile.rows,
                       .columns = tile.columns});
  }

 private:
  // The activations in one product's form, and where they are staged.
  struct Rounding {
    const Product* product;
    int64_t offset;
    int64_t row_bytes;
  };

  // An adapter's second factor.
  struct Up {
    Matrix matrix;
    const LowRankKernels* kernels;
    int64_t first_rank;  // Among the Linear's.
    int rank;
  };

  struct Factor {
    Matrix matrix;
    Ref<const float> bias;
    Rounding rounding;
    const Product* product;
    int64_t outputs;
    std::optional<Up> up;
  };

  struct Tile {
    const Factor* factor;
    int64_t first_output;  // The factor's, among all.
    int64_t row;
    int64_t column;  // Within the factor.
    int rows;
    int columns;
  };

  Tile tile_of(int64_t task) const {
    Tile tile{.factor = factors_.data(),
              .row = task / column_tasks_ * tiling_.task_rows,
              .column = task % column_tasks_ * task_columns_};
    for (; tile.column >= tile.factor->outputs; ++tile.factor) {
      tile.column -= round_up(tile.factor->outputs, task_columns_);
      tile.first_output += tile.factor->outputs;
    }
    tile.rows = static_cast<int>(std::min<int64_t>(rows_ - tile.row, tiling_.task_rows));
    tile.columns = static_cast<int>(std::min(tile.factor->outputs - tile.column, task_columns_));
    return tile;
  }

  Rounding rounding_for(const Product& product) {
    for (const Rounding& rounding : roundings_) {
      if (rounding.product->prepare == product.prepare) return rounding;
    }
    roundings_.push_back({&product, staging_bytes_, rounded_row_bytes(product, inputs_)});
    staging_bytes_ += round_up(round_up(rows_, kTileRows) * roundings_.back().row_bytes, 256);
    return roundings_.back();
  }

  std::byte* activations(const Rounding& rounding, int64_t row) const {
    return staging_.at(rounding.offset + row * rounding.row_bytes);
  }

  float* narrow() const { return reinterpret_cast<float*>(staging_.get()); }
  int64_t rounding_tasks() const { return ceil_div(rows_, kTileRows); }
  int64_t strip_offset() const { return 2 * sums_floats_ * int64_t{sizeof(float)}; }
  int64_t panels_offset() const { return strip_offset() + std::max(tiling_.strip_bytes, kMaxExpandedBytes); }

  // Null if the matrix is not packed, or ends before that column.
  const std::byte* packed_panels(const Factor& factor, int64_t column) const {
    if (factor.matrix.panels() == nullptr || column >= factor.outputs) return nullptr;
    return factor.matrix.panels() + column / kernels_.lanes * factor.matrix.layout.panel_bytes();
  }

  void project(const Factor& factor, const Tile& tile, const std::byte* next_panels, float* sums,
               std::byte* workspace) const {
    const auto panels = [&](const Matrix& matrix) {
      return panels_of(matrix, kernels_.lanes, tile.column, tile.columns, workspace + panels_offset());
    };
    factor.product->multiply({.panels = panels(factor.matrix),
                              .panel_bytes = factor.matrix.layout.panel_bytes(),
                              .panel_count = ceil_div(tile.columns, kernels_.lanes),
                              .blocks = inputs_ / factor.product->block_inputs,
                              .activations = activations(factor.rounding, tile.row),
                              .rows = tile.rows,
                              .sums = sums,
                              .sums_stride = task_columns_,
                              .prefetch_bytes = tiling_.prefetch_bytes,
                              .strip_bytes = tiling_.strip_bytes,
                              .workspace = workspace + strip_offset(),
                              .next_panels = next_panels});
    if (!factor.up) return;
    factor.up->kernels->add_up({.narrow = narrow() + tile.row * down_.rank() + factor.up->first_rank,
                                .narrow_stride = down_.rank(),
                                .panels = panels(factor.up->matrix),
                                .sums = sums,
                                .sums_stride = task_columns_,
                                .rows = tile.rows,
                                .ranks = factor.up->rank,
                                .panel_count = ceil_div(tile.columns, kernels_.lanes)});
  }

  const Kernels& kernels_;
  Tiling tiling_;
  bool gated_;
  int64_t rows_;
  int64_t inputs_;
  int64_t outputs_;
  Ref<const float> x_;
  Ref<const float> residual_;
  Ref<float> out_;
  DownProjection down_;
  Ref<std::byte> staging_;  // The narrow activations, and then each rounding.
  std::vector<Rounding> roundings_;
  std::vector<Factor> factors_;
  int64_t staging_bytes_;
  int64_t task_columns_ = 0;
  int64_t column_tasks_ = 0;
  int64_t sums_floats_ = 0;
};

void record(Builder& builder, const Linear& op, const Tiling& tiling) {
  const auto launch = std::make_shared<const LinearLaunch>(builder, op, tiling);
  builder.add_stage(launch->preparing_tasks(), 0, [launch](int64_t task, std::byte*) { launch->prepare(task); });
  builder.add_stage(launch->product_tasks(), launch->workspace_bytes(),
                    [launch](int64_t task, std::byte* workspace) { launch->multiply(task, workspace); });
  if (launch->product_tasks() == 0) return;
  builder.fetch_early(launch->product_tasks(), [&](int64_t first, int64_t end) { return launch->weights(first, end); });
}

// Counts vector instructions for each vector of weights: to unpack it, and to multiply it by each row.
double estimate(const Machine& machine, const Linear& op, const Tiling& tiling) {
  const Kernels& kernels = *machine.kernels;
  const int64_t rows = op.x.rows();
  const double passes = ceil_div(rows, tiling.task_rows);
  const double tiles = ceil_div(rows, kTileRows);
  double time = 0;
  double tasks = 0;
  for (const Projection& projection : op.projections) {
    const Value& weight = projection.weight;
    const bool floats = is_float(weight.dtype);
    const int64_t strip_columns = product_for(kernels, weight, tiling.tiled).strip_panels * kernels.lanes;
    const double vectors = static_cast<double>(weight.shape.elements()) / (kernels.lanes * (floats ? 1 : 4));
    const double unpack = floats ? 1 : 3;
    const double multiply = floats ? 1 : 2.5;
    const double memory_time = passes * weight.bytes() / Machine::kBytesPerMicrosecond;
    const auto compute_time = [&](double ops) { return ops * vectors / Machine::kVectorOpsPerMicrosecond; };
    if (tiling.tiled) {
      // A longer strip reloads the sums less often, until it leaves the first-level cache. A wider task fetches the
      // activations less often, and they come from farther away once they leave the second.
      const double strip_cost = 1 + 512.0 / tiling.strip_bytes + (tiling.strip_bytes > (24 << 10) ? 0.05 : 0);
      const double fetch_cost = 1 + 0.1 / tiling.task_strips + (tiling.task_rows > 256 ? 0.03 : 0);
      // The next weights are fetched a little with each tile, which hides them only where there are many.
      const double exposed = std::min(1.0, 4 * passes / tiles);
      time += std::max(memory_time,
                       exposed * memory_time + compute_time(passes * (unpack + 2) +
                                                            tiles * kTileRows * multiply * strip_cost * fetch_cost));
    } else {
      // Only the first tile of a task waits for memory.
      const double tile_time = compute_time(unpack + (rows < 3 ? rows : kTileRows) * multiply * 1.1);
      const double latency_cost = 1 + std::abs(std::log2(tiling.prefetch_bytes / 8192.0)) / 32;
      time += (std::max(memory_time, passes * tile_time) + (tiles - passes) * tile_time) * latency_cost;
    }
    tasks += passes * ceil_div(weight.rows(), strip_columns * tiling.task_strips);
  }
  return machine.stage_time(op.gated ? tasks / 2 : tasks, time);
}

}  // namespace

void add_linear(Registry<Builder>& registry, const Machine& machine) {
  const auto add = [&](std::string_view name, std::vector<Parameter> parameters, Tiling (*tiling)(const Config&)) {
    registry.add({.op = Linear::kName,
                  .name = name,
                  .version = 2,
                  .parameters = std::move(parameters),
                  // A task that is taller than it needs to be is the same as a shorter one.
                  .legal =
                      [=](const Op& op, const Config& config) {
                        const auto fits = [&](int rows) {
                          return op.as<Linear>().x.rows() <= rows && rows < tiling(config).task_rows;
                        };
                        return std::ranges::none_of(kTiledTaskRows, fits);
                      },
                  .estimate = [=](const Op& op,
                                  const Config& config) { return estimate(machine, op.as<Linear>(), tiling(config)); }},
                 [=](Builder& builder, const Op& op, const Config& config) {
                   record(builder, op.as<Linear>(), tiling(config));
                 });
  };
  add("direct", {{"task_strips", {1, 4, 16}}, {"prefetch_bytes", {4096, 8192, 32768}}}, direct_tiling);
  add("tiled",
      {{"task_rows", {kTiledTaskRows.begin(), kTiledTaskRows.end()}}, {"task_strips", {1, 4}}, {"strip_kb", {12, 24}}},
      tiled_tiling);
}

}  // namespace temper::cpu
