#include "ops/matmul.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/cuda/families.h"
#include "backends/cuda/matmul/cublas.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kConvertThreads = 256;
constexpr int64_t kMaxCublasBatch = 65535;
// The kernels for few rows accept several tiles of them, so that the choice against the others can be measured.
constexpr int kMaxStreamedTiles = 8;

// One Matmul on one GPU: what the families need to judge it, and to launch it.
class Product {
 public:
  Product(const Gpu& gpu, const Op& op) : gpu_(gpu), op_(op.as<Matmul>()), size_(op_.layout()) {}

  const MatmulLayout& size() const { return size_; }
  DType b_dtype() const { return op_.b.dtype; }
  const Gpu& gpu() const { return gpu_; }
  bool is_aligned() const { return size_.k % 8 == 0; }

  // The type that both operands can take. F16 and BF16 have none.
  std::optional<DType> common_dtype() const {
    if (op_.a.dtype == DType::F32) return op_.b.dtype;
    return op_.b.dtype == DType::F32 || op_.b.dtype == op_.a.dtype ? std::optional(op_.a.dtype) : std::nullopt;
  }
  bool suits_tensor_cores() const { return common_dtype().value_or(DType::F32) != DType::F32; }
  bool b_by_columns() const { return op_.b_by_columns; }
  bool suits_cublas() const {
    if (b_by_columns() && (op_.a.dtype != op_.b.dtype || !is_aligned() || size_.n % 8 != 0)) return false;
    return common_dtype() && (op_.out.dtype == DType::F32 || op_.out.dtype == common_dtype()) && size_.a.rank <= 1 &&
           size_.b.rank <= 1 && size_.batch <= kMaxCublasBatch && std::max({size_.m, size_.n, size_.k}) < 1 << 30;
  }

  int64_t tiles(int rows, int columns) const {
    return size_.batch * ceil_div(size_.m, rows) * ceil_div(size_.n, columns);
  }

  MatmulParams as_given(Builder& builder) const {
    return {.a = {builder.address(op_.a), op_.a.dtype, op_.a.shape.elements(), size_.a},
            .b = {builder.address(op_.b), op_.b.dtype, op_.b.shape.elements(), size_.b},
            .out = builder.address(op_.out),
            .out_dtype = op_.out.dtype,
            .m = size_.m,
            .n = size_.n,
            .k = size_.k};
  }

  // With both operands in the common type, and with `align` in rows of whole vectors: copied first where they are not.
  MatmulParams converted(Builder& builder, bool align) const {
    MatmulParams params = as_given(builder);
    ConvertParams copies{};
    int count = 0;
    int64_t longest = 0;
    for (MatmulOperand* operand : {&params.a, &params.b}) {
      if (!needs_copy(operand->dtype, align)) continue;
      copies.operands[count++] = redirect_to_copy(builder, *operand);
      longest = std::max(longest, operand->elements);
      params.k = round_up(size_.k, 8);
    }
    if (count > 0)
      builder.launch(convert_kernel(), {blocks(ceil_div(longest, 8 * kConvertThreads), count), kConvertThreads},
                     copies);
    return params;
  }

  void launch(Builder& builder, Kernel<MatmulParams> kernel, MatmulParams params, int rows, int columns, int threads,
              int shared_bytes = 0) const {
    params.row_tiles = ceil_div(size_.m, rows);
    params.column_tiles = ceil_div(size_.n, columns);
    builder.launch(kernel,
                   {.blocks = blocks(tiles(rows, columns)),
                    .threads = threads,
                    .shared_bytes = shared_bytes,
                    .keeps_l1 = shared_bytes == 0},
                   params);
  }

  // The parts of the cost models, in microseconds.
  double memory_time() const { return op_.cost().bytes / gpu_.bytes_per_us; }
  double conversion_time(bool align) const {
    double time = 0;
    for (const Value* operand : {&op_.a, &op_.b}) {
      if (needs_copy(operand->dtype, align)) time += 2.0 * operand->bytes() / gpu_.bytes_per_us;
    }
    return time > 0 ? 2 + time : 0;
  }
  // Of the multiprocessor with the most tiles, at this share of the tensor cores' rate.
  double arithmetic_time(int rows, int columns, double share) const {
    const int64_t rounds = ceil_div(tiles(rows, columns), gpu_.multiprocessors);
    return 2.0 * rounds * rows * columns * round_up(size_.k, 16) * gpu_.multiprocessors /
           (share * gpu_.tensor_flops_per_us);
  }
  // Of a block's trips to memory, one after another, for each wave of blocks.
  double latency(int64_t tile_count, int depth_each_trip) const {
    return 0.5 * ceil_div(size_.k, depth_each_trip) * std::max(1.0, tile_count / (4.0 * gpu_.multiprocessors));
  }

 private:
  // A copy is padded, and then the other operand must be too.
  bool needs_copy(DType dtype, bool align) const {
    return dtype != common_dtype() || (!is_aligned() && (align || op_.a.dtype != op_.b.dtype));
  }

  Conversion redirect_to_copy(Builder& builder, MatmulOperand& operand) const {
    const int64_t rows = operand.elements / size_.k;
    const int64_t width = round_up(size_.k, 8);
    const DType dtype = *common_dtype();
    void* target = builder.workspace<std::byte>(size_bytes(dtype, rows * width));
    const Conversion conversion{operand.data, target, operand.dtype, dtype, rows, size_.k, width};
    operand = {target, dtype, rows * width, operand.batch};
    for (int64_t& stride : operand.batch.strides) stride = stride / size_.k * width;
    return conversion;
  }

  const Gpu& gpu_;
  const Matmul& op_;
  MatmulLayout size_;
};

struct Vector {
  static constexpr std::string_view kName = "vector";
  static std::vector<Parameter> parameters() { return {{"warps", {4, 8}}}; }

  static bool legal(const Product& product, const Config&) { return product.size().m <= kMaxStreamedTiles; }

  static double estimate(const Product& product, const Config& config) {
    const double reading = product.memory_time() * (product.is_aligned() ? 1 : 2) * (0.6 + 0.4 * product.size().m);
    return 2 + std::max(reading, product.latency(product.tiles(1, config[0]) / 2, product.is_aligned() ? 1024 : 128));
  }

  void record(Builder& builder, const Product& product, const Config& config) const {
    product.launch(builder, matmul_vector_kernel(product.b_dtype(), product.is_aligned()), product.as_given(builder), 1,
                   config[0], config[0] * kWarpLanes);
  }
};

struct SmallBatch {
  static constexpr std::string_view kName = "small_batch";
  static std::vector<Parameter> parameters() {
    return {{"rows", {8, 16, 32}}, {"warps", {2, 4, kSmallBatchMaxWarps}}, {"columns", {16, 32}}};
  }

  static bool legal(const Product& product, const Config& config) {
    const int64_t m = product.size().m;
    return product.suits_tensor_cores() && m <= kMaxStreamedTiles * config[0] && (config[0] == 8 || 2 * m > config[0]);
  }

  // Every block reads its rows of a from a cache, which adds to the traffic.
  static double estimate(const Product& product, const Config& config) {
    const double passes = ceil_div<int64_t>(product.size().m, config[0]);
    const double reading = product.memory_time() * passes * (1.06 + 0.1 * config[0] / config[2]);
    const double waiting = product.latency(product.tiles(config[0], config[2]) * config[1] / 8, 128 * config[1]);
    return 2 + product.conversion_time(true) + std::max(reading, waiting) + waiting / 16;
  }

  void record(Builder& builder, const Product& product, const Config& config) const {
    product.launch(builder, matmul_small_batch_kernel(*product.common_dtype(), config[0], config[2]),
                   product.converted(builder, true), config[0], config[2], config[1] * kWarpLanes);
  }
};

struct Shallow {
  static constexpr std::string_view kName = "shallow";
  static constexpr int kMaxDepth = 256;
  static std::vector<Parameter> parameters() { return {{"rows", {64, 128}}, {"columns", {64, 128, 256}}}; }

  static int shared_bytes(const Config& config, int64_t k) {
    return (config[0] + config[1]) / 8 * shallow_band_bytes(static_cast<int>(k));
  }

  static bool legal(const Product& product, const Config& config) {
    const auto& [batch, m, n, k, a, b] = product.size();
    const bool start_even = k % 2 == 0 || ((a.count() == 1 || m % 2 == 0) && (b.count() == 1 || n % 2 == 0));
    return product.suits_tensor_cores() && k <= kMaxDepth && start_even &&
           (config[1] == config[0] || config[1] == 2 * config[0]) &&
           shared_bytes(config, round_up(k, 8)) + kStaticSharedBytes <= product.gpu().shared_bytes;
  }

  // Small tiles read the same operands more often, and large ones leave no other block to run while they load.
  static double estimate(const Product& product, const Config& config) {
    const double share = config[0] == 64 && config[1] == 128 ? 0.22 : 0.18;
    return 1.7 + 16.0 / config[1] + product.conversion_time(false) + product.memory_time() +
           product.arithmetic_time(config[0], config[1], share);
  }

  void record(Builder& builder, const Product& product, const Config& config) const {
    const MatmulParams params = product.converted(builder, false);
    const int warps = config[0] / kShallowWarpRows * config[1] / kShallowWarpColumns;
    product.launch(builder, matmul_shallow_kernel(params.a.dtype, config[0], params.k % 2 == 1), params, config[0],
                   config[1], warps * kWarpLanes, shared_bytes(config, params.k));
  }
};

struct Realigned {
  static constexpr std::string_view kName = "realigned";
  static std::vector<Parameter> parameters() { return {{"rows", {64, 128}}, {"columns", {128, 256}}}; }

  static int shared_bytes(const Config& config, int64_t k) {
    return static_cast<int>(round_up(k, 16)) / 8 * realigned_plane_bytes(config[0] + config[1]);
  }

  static bool legal(const Product& product, const Config&) {
    const auto& [batch, m, n, k, a, b] = product.size();
    return product.gpu().hopper && product.suits_tensor_cores() && k <= Shallow::kMaxDepth && std::min(m, n) * k >= 8;
  }

  // A multiprocessor realigns about 75 bytes a nanosecond.
  static double estimate(const Product& product, const Config& config) {
    const int64_t rounds = ceil_div(product.tiles(config[0], config[1]), product.gpu().multiprocessors);
    return 1.5 + product.conversion_time(false) + product.memory_time() +
           static_cast<double>(rounds) * shared_bytes(config, product.size().k) / 75e3 +
           product.arithmetic_time(config[0], config[1], 0.9);
  }

  void record(Builder& builder, const Product& product, const Config& config) const {
    const MatmulParams params = product.converted(builder, false);
    product.launch(builder, matmul_realigned_kernel(params.a.dtype, config[0], config[1]), params, config[0], config[1],
                   4 * config[0], shared_bytes(config, params.k));
  }
};

struct Tiled {
  static constexpr std::string_view kName = "tiled";
  static std::vector<Parameter> parameters() { return {{"rows", {32, 64, 128}}}; }

  static bool legal(const Product& product, const Config&) { return product.suits_tensor_cores(); }

  static double estimate(const Product& product, const Config& config) {
    const int rows = config[0];
    const double share = 0.7 * rows / (rows + 64) * (product.is_aligned() ? 1 : 0.6);
    const double waiting =
        product.latency(product.tiles(rows, kTiledColumns), product.is_aligned() ? 2 * kTiledDepth : kTiledDepth);
    return 1.5 + rows / 32.0 + product.conversion_time(false) +
           std::max(1.1 * product.memory_time(), product.arithmetic_time(rows, kTiledColumns, share) + waiting);
  }

  void record(Builder& builder, const Product& product, const Config& config) const {
    const MatmulParams params = product.converted(builder, false);
    const int stages = static_cast<int>(std::min<int64_t>(kTiledStages, ceil_div(params.k, kTiledDepth)));
    product.launch(builder, matmul_tiled_kernel(params.a.dtype, config[0], params.k % 8 == 0), params, config[0],
                   kTiledColumns, kTiledThreads, stages * (config[0] + kTiledColumns) * kTiledDepth * 2);
  }
};

struct Float {
  static constexpr std::string_view kName = "float";
  static std::vector<Parameter> parameters() { return {}; }

  static bool legal(const Product&, const Config&) { return true; }

  static double estimate(const Product& product, const Config&) {
    return 2.5 + std::max(product.memory_time(), product.arithmetic_time(kFloatTile, kFloatTile, 0.03) +
                                                     product.latency(product.tiles(kFloatTile, kFloatTile), 16));
  }

  void record(Builder& builder, const Product& product, const Config&) const {
    product.launch(builder, matmul_float_kernel(), product.as_given(builder), kFloatTile, kFloatTile, kFloatThreads);
  }
};

struct Library {
  static constexpr std::string_view kName = "cublaslt";
  static std::vector<Parameter> parameters() { return {}; }

  static bool legal(const Product& product, const Config&) { return product.suits_cublas() && Cublas::is_installed(); }

  static double estimate(const Product& product, const Config&) {
    const double share = product.suits_tensor_cores() ? (product.size().n % 8 == 0 ? 0.75 : 0.2) : 0.05;
    return 2.5 + product.conversion_time(true) +
           std::max(1.05 * product.memory_time(), product.arithmetic_time(32, 64, share));
  }

  void record(Builder& builder, const Product& product, const Config&) const {
    cublas->record(builder, product.converted(builder, true), product.size().batch, product.b_by_columns());
  }

  std::shared_ptr<Cublas> cublas = std::make_shared<Cublas>();
};

template <class Family>
void add_family(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = Matmul::kName,
               .name = Family::kName,
               .version = 6,
               .parameters = Family::parameters(),
               .legal =
                   [&gpu](const Op& op, const Config& config) {
                     return (std::is_same_v<Family, Library> || !op.as<Matmul>().b_by_columns) &&
                            Family::legal({gpu, op}, config);
                   },
               .estimate = [&gpu](const Op& op, const Config& config) { return Family::estimate({gpu, op}, config); }},
              [family = Family{}](Builder& builder, const Op& op, const Config& config) {
                family.record(builder, {builder.gpu(), op}, config);
              });
}

}  // namespace

void add_matmul(Kernels& kernels, const Gpu& gpu) {
  add_family<Vector>(kernels, gpu);
  add_family<SmallBatch>(kernels, gpu);
  add_family<Shallow>(kernels, gpu);
  add_family<Realigned>(kernels, gpu);
  add_family<Tiled>(kernels, gpu);
  add_family<Float>(kernels, gpu);
  add_family<Library>(kernels, gpu);
}

}  // namespace temper::cuda
