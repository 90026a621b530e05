// A first stage puts a's rows into floats. Then a task owns a tile of one matrix's results. For few rows it takes dot
// products with b's rows where they lie; for many it packs its part of b into panels, and multiplies as Linear does.

#include "ops/matmul.h"

#include <cstring>

#include "backends/cpu/ops/families.h"
#include "backends/cpu/ops/float_tensor.h"

namespace temper::cpu {
namespace {

constexpr int kDirectTaskRows = 16;
constexpr int kStripBytes = kMaxExpandedBytes;

struct Tiling {
  Tiling(const Op& op, bool is_tiled, const Config& config)
      : size(op.as<Matmul>().layout()),
        tiled(is_tiled),
        task_rows(tiled ? config[1] : kDirectTaskRows),
        task_columns(config[0]),
        row_tiles(ceil_div(size.m, task_rows)),
        column_tiles(ceil_div(size.n, task_columns)) {}

  int64_t tasks() const { return size.batch * row_tiles * column_tiles; }

  MatmulLayout size;
  bool tiled;
  int64_t task_rows;
  int64_t task_columns;
  int64_t row_tiles;
  int64_t column_tiles;
};

class MatmulLaunch {
 public:
  MatmulLaunch(Builder& builder, const Matmul& op, const Tiling& tiling)
      : kernels_(builder.kernels()),
        product_(kernels_.products(op.b.dtype)->tiled),
        panels_(op.b.dtype, op.b.columns(), kernels_.lanes),
        tiling_(tiling),
        size_(tiling.size),
        by_columns_(op.b_by_columns),
        a_(builder, op.a),
        b_(builder, op.b),
        out_(builder, op.out),
        a_matrices_(op.a.rows() / size_.m),
        a_tiles_(ceil_div(size_.m, kTileRows)),
        sums_stride_(round_up(tiling.task_columns, product_.strip_panels * kernels_.lanes)),
        staging_(builder.staging(staging_tasks() * tile_bytes())) {}

  int64_t staging_tasks() const { return a_matrices_ * a_tiles_; }
  int64_t tile_bytes() const { return kTileRows * size_.k * int64_t{sizeof(float)}; }

  // The sums, and if tiled an expanded strip and the panels.
  int64_t workspace_bytes() const {
    return sums_bytes() + (tiling_.tiled ? kStripBytes + sums_stride_ / kernels_.lanes * panels_.panel_bytes() : 0);
  }

  void stage(int64_t task, std::byte* workspace) const {
    const int64_t row = task % a_tiles_ * kTileRows;
    const int rows = static_cast<int>(std::min<int64_t>(kTileRows, size_.m - row));
    std::byte* target = staging_.at(task * tile_bytes());
    auto* floats = reinterpret_cast<float*>(tiling_.tiled ? workspace : target);
    kernels_.tensors->widen(a_.run((task / a_tiles_ * size_.m + row) * size_.k), rows * size_.k, floats);
    if (tiling_.tiled) product_.prepare(floats, size_.k, rows, target);
  }

  void multiply(int64_t task, std::byte* workspace) const {
    const int64_t column = task % tiling_.column_tiles * tiling_.task_columns;
    const int64_t row = task / tiling_.column_tiles % tiling_.row_tiles * tiling_.task_rows;
    const int64_t matrix = task / tiling_.column_tiles / tiling_.row_tiles;
    const int rows = static_cast<int>(std::min(tiling_.task_rows, size_.m - row));
    const int columns = static_cast<int>(std::min(tiling_.task_columns, size_.n - column));
    const int64_t a_matrix = size_.a.offset(matrix) / (size_.m * size_.k);
    const std::byte* a = staging_.at((a_matrix * a_tiles_ + row / kTileRows) * tile_bytes());
    const FloatRun b = b_.run(size_.b.offset(matrix) + column * (by_columns_ ? 1 : size_.k));
    auto* sums = reinterpret_cast<float*>(workspace);

    if (tiling_.tiled) {
      std::byte* strip = workspace + sums_bytes();
      by_columns_ ? pack_columns(b, columns, strip + kStripBytes) : panels_.pack(b.data, columns, strip + kStripBytes);
      product_.multiply({.panels = strip + kStripBytes,
                         .panel_bytes = panels_.panel_bytes(),
                         .panel_count = ceil_div(columns, kernels_.lanes),
                         .blocks = size_.k,
                         .activations = a,
                         .rows = rows,
                         .sums = sums,
                         .sums_stride = sums_stride_,
                         .strip_bytes = kStripBytes,
                         .workspace = strip});
    } else {
      kernels_.tensors->dot_products(
          {reinterpret_cast<const float*>(a), b, size_.k, rows, columns, sums, sums_stride_});
    }
    for (int i = 0; i < rows; ++i) {
      kernels_.tensors->narrow(sums + i * sums_stride_, columns, 1, 0, out_.dtype(),
                               out_.at((matrix * size_.m + row + i) * size_.n + column));
    }
  }

 private:
  int64_t sums_bytes() const { return tiling_.task_rows * sums_stride_ * int64_t{sizeof(float)}; }

  // What a panel holds for one input is then a run of b.
  void pack_columns(FloatRun b, int columns, std::byte* panels) const {
    constexpr int64_t kAhead = 8;  // Inputs. The hardware does not follow steps so long.
    constexpr int64_t kPiece = 8;  // Bytes: every panel's run is a multiple.
    const int64_t step = size_bytes(b.dtype, size_.n);
    const int64_t run = size_bytes(b.dtype, kernels_.lanes);
    const int64_t width = size_bytes(b.dtype, columns);
    const int64_t panel_bytes = panels_.panel_bytes();
    if (width % run != 0) std::memset(panels + width / run * panel_bytes, 0, panel_bytes);
    for (int64_t input = 0; input < size_.k; ++input) {
      const std::byte* source = b.data + input * step;
      std::byte* target = panels + input * run;
      int64_t at = 0;
      for (; at + run <= width; at += run, target += panel_bytes) {
        __builtin_prefetch(source + kAhead * step + at);
        for (int64_t i = 0; i < run; i += kPiece) std::memcpy(target + i, source + at + i, kPiece);
      }
      if (at < width) std::memcpy(target, source + at, width - at);
    }
  }

  const Kernels& kernels_;
  const Product& product_;
  PanelLayout panels_;
  Tiling tiling_;
  MatmulLayout size_;
  bool by_columns_;
  FloatTensor a_;
  FloatTensor b_;
  FloatTensor out_;
  int64_t a_matrices_;
  int64_t a_tiles_;  // Of one matrix.
  int64_t sums_stride_;
  Ref<std::byte> staging_;
};

void record(Builder& builder, const Op& op, const Tiling& tiling) {
  const auto launch = std::make_shared<const MatmulLaunch>(builder, op.as<Matmul>(), tiling);
  builder.add_stage(launch->staging_tasks(), launch->tile_bytes(),
                    [launch](int64_t task, std::byte* workspace) { launch->stage(task, workspace); });
  builder.add_stage(tiling.tasks(), launch->workspace_bytes(),
                    [launch](int64_t task, std::byte* workspace) { launch->multiply(task, workspace); });
}

// Counts vector instructions. A dot product pads k and ends in a sum across lanes; a panel is packed element by
// element.
double estimate(const Machine& machine, const Op& op, const Tiling& tiling) {
  const auto [batch, m, n, k, a, b] = tiling.size;
  const int lanes = machine.kernels->lanes;
  const double rows = m == 1 && !tiling.tiled ? 1 : round_up(m, kTileRows);
  const double ops = tiling.tiled ? round_up(n, 3 * lanes) * (k + 4) * (rows / lanes + 2.0 * tiling.row_tiles)
                                  : rows * n * (1.4 * ceil_div(k, lanes) + (k % lanes == 0 ? 8 : 20));
  const double reading = op.cost().bytes / Machine::kBytesPerMicrosecond;
  const double fetch_cost = 1 + 2.0 / tiling.task_columns;
  return machine.stage_time(tiling.tasks(),
                            fetch_cost * std::max(reading, batch * ops / Machine::kVectorOpsPerMicrosecond));
}

}  // namespace

void add_matmul(Registry<Builder>& registry, const Machine& machine) {
  const auto add = [&](std::string_view name, bool tiled, std::vector<Parameter> parameters) {
    registry.add(
        {.op = Matmul::kName,
         .name = name,
         .version = tiled ? 2 : 1,
         .parameters = std::move(parameters),
         .legal = [=](const Op& op, const Config&) { return tiled || !op.as<Matmul>().b_by_columns; },
         .estimate = [=](const Op& op, const Config& config) { return estimate(machine, op, {op, tiled, config}); }},
        [=](Builder& builder, const Op& op, const Config& config) { record(builder, op, {op, tiled, config}); });
  };
  add("direct", false, {{"task_columns", {12, 96}}});
  add("tiled", true, {{"task_columns", {48, 192}}, {"task_rows", {64, 512}}});
}

}  // namespace temper::cpu
