#include "backends/cuda/weights/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <limits>
#include <thread>

#include "backends/cuda/linear/format_kernels.h"
#include "core/half.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int64_t kZeroBytes = 256;  // More than the largest block.
constexpr int64_t kMaxSlabRows = 32768;

// Touching a mapped file's pages costs more than copying them, so several threads share that.
void read_from_file(const HostTensor& source, int64_t first, int64_t count, std::byte* target) {
  constexpr int64_t kLeastShare = 2 << 20;
  const std::span bytes(source.row(first), source.row(first + count));
  const int64_t shares = std::clamp<int64_t>(std::ssize(bytes) / kLeastShare, 1, std::thread::hardware_concurrency());
  const auto copy = [&](int64_t share) {
    const int64_t start = std::ssize(bytes) * share / shares;
    std::memcpy(target + start, bytes.data() + start, std::ssize(bytes) * (share + 1) / shares - start);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t share = 1; share < shares; ++share) helpers.push_back(std::async(std::launch::async, copy, share));
  copy(0);
  helpers.clear();
  source.release_pages(bytes);
}

// Sends the rows in the file's layout, a slab at a time, and the GPU itself rearranges them.
struct Packer {
  int64_t row_tile_bytes() const { return int64_t{shape.column_tiles} * format_kernels(sources[0]->dtype).tile_bytes; }
  int64_t tiles_bytes() const { return shape.row_tiles * row_tile_bytes(); }

  void pack_into(std::byte* tiles, std::byte* largest_scale) const {
    const int64_t row_bytes = sources[0]->row_bytes();
    const int64_t fitting_rows = std::min((Uploader::kSlabBytes - kZeroBytes) / row_bytes, kMaxSlabRows);
    const int64_t slab_rows = std::max<int64_t>(fitting_rows / kTileRows, 1) * kTileRows;
    for (int64_t first = 0; first < shape.rows; first += slab_rows) {
      const int64_t rows = std::min(slab_rows, shape.rows - first);
      const std::byte* slab =
          uploader.send(kZeroBytes + rows * row_bytes, [&](std::byte* target) { fill(first, rows, target); });
      launch(*gpu, format_kernels(sources[0]->dtype).pack,
             {blocks(ceil_div(shape.column_tiles, kLayoutWarps), ceil_div(rows, kTileRows)), kLayoutWarps * kWarpLanes},
             PackParams{.source = slab + kZeroBytes,
                        .zeros = slab,
                        .tiles = tiles + first / kTileRows * row_tile_bytes(),
                        .largest_scale = reinterpret_cast<float*>(largest_scale),
                        .row_bytes = row_bytes,
                        .dtype = sources[0]->dtype,
                        .rows = static_cast<int>(rows),
                        .columns = shape.columns,
                        .column_tiles = shape.column_tiles,
                        .interleave = interleave});
    }
  }

  // In a format that shrinks, the tiles are followed by their largest scale.
  std::shared_ptr<DeviceBuffer> pack() const {
    const int64_t scale_bytes = format_kernels(sources[0]->dtype).shrinks ? sizeof(float) : 0;
    std::shared_ptr<DeviceBuffer> tiles = DeviceBuffer::allocate(gpu, tiles_bytes() + scale_bytes);
    pack_into(tiles->data(), tiles->data() + tiles_bytes());
    return tiles;
  }

  // Zeros, and then each source's share of the packed rows from `first`.
  void fill(int64_t first, int64_t rows, std::byte* target) const {
    target = std::fill_n(target, kZeroBytes, std::byte{});
    int64_t rows_above = 0;
    for (const Weight& source : sources) {
      const int64_t height = source->shape.rows();
      const auto own_row = [&](int64_t packed_row) {
        return std::clamp<int64_t>((interleave ? packed_row / 2 : packed_row) - rows_above, 0, height);
      };
      const int64_t start = own_row(first);
      const int64_t count = own_row(first + rows) - start;
      rows_above = (rows_above + height) % (interleave ? shape.rows / 2 : shape.rows);
      if (count == 0) continue;
      if (lender != nullptr) {
        lender->read_rows(source, start, count, target);
      } else {
        read_from_file(*source, start, count, target);
      }
      target += count * source->row_bytes();
    }
  }

  std::shared_ptr<const Gpu> gpu;
  Uploader& uploader;
  std::vector<Weight> sources;
  PackedMatrix shape;
  bool interleave = false;
  HostDevice* lender = nullptr;
};

Shrink shrink_of(const Gpu& gpu, const std::byte* scale_address) {
  float largest_scale = 0;
  check(cudaMemcpyAsync(&largest_scale, scale_address, 4, cudaMemcpyDeviceToHost, gpu.stream()),
        "read a matrix's largest scale");
  gpu.synchronize();
  int exponent = 0;
  std::frexp(largest_scale, &exponent);
  const int shift = largest_scale == 0 ? 0 : std::clamp(exponent + 24 - 15, 0, 24);  // Scales stay under 2^15.
  const auto powers = [](int even, int odd) {
    return float_to_f16(std::ldexp(1.0F, even)) | uint32_t{float_to_f16(std::ldexp(1.0F, odd))} << 16;
  };
  const int first = (24 - shift) / 2;
  const int second = 24 - shift - first;
  return {.unit = std::ldexp(1.0F, shift),
          .scale_factors = {powers(first, first), powers(second, second - kOddCodeBit)},
          .offset_factor = powers(-shift, -shift)};
}

}  // namespace

PackedMatrix packed_shape(DType dtype, int64_t rows, int64_t columns) {
  constexpr int64_t kLargest = std::numeric_limits<int>::max() / 16;
  require(rows > 0 && columns > 0 && std::max(rows, columns) <= kLargest,
          "a weight is {} by {}; CUDA takes 1 to {} each way", rows, columns, kLargest);
  return {.rows = static_cast<int>(rows),
          .columns = static_cast<int>(columns),
          .row_tiles = static_cast<int>(ceil_div(rows, kTileRows)),
          .column_tiles = static_cast<int>(ceil_div(columns, format_kernels(dtype).tile_columns))};
}

const Weight& whole_weight(const Builder& builder, const Value& value) {
  const PlanTensor& tensor = builder.plan().tensor(value);
  if (!tensor.weight || tensor.shape != value.shape)
    throw Unsupported("on CUDA, a weight or bias must be a whole constant tensor");
  return tensor.weight;
}

PackedMatrix derived_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout, int64_t rows,
                            int64_t columns, const std::function<void(std::span<float>)>& make) {
  PackedMatrix matrix = packed_shape(DType::F32, rows, columns);
  matrix.tiles = builder.packed(sources, layout, [&] {
    std::vector<float> values(rows * columns);
    make(values);
    return Packer{builder.shared_gpu(), builder.uploader(), {make_weight("", {rows, columns}, values)}, matrix}.pack();
  });
  return matrix;
}

PackedMatrix packed_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout) {
  int64_t rows = 0;
  for (const Weight& source : sources) rows += source->shape.rows();
  PackedMatrix matrix = packed_shape(sources[0]->dtype, rows, sources[0]->shape.columns());
  const Packer packer{.gpu = builder.shared_gpu(),
                      .uploader = builder.uploader(),
                      .sources = sources,
                      .shape = matrix,
                      .interleave = layout == WeightLayout::InterleavedTiles,
                      .lender = builder.lender_of(sources[0])};
  const bool shrinks = format_kernels(sources[0]->dtype).shrinks;
  const std::byte* largest_scale = nullptr;
  if (packer.lender == nullptr) {
    matrix.tiles = builder.packed(sources, layout, [&] { return packer.pack(); });
    largest_scale = matrix.tiles + packer.tiles_bytes();
  } else {
    // The device keeps only the largest scale, which takes one packing to find.
    auto* tiles = builder.workspace<std::byte>(packer.tiles_bytes());
    largest_scale = builder.packed(sources, WeightLayout::LargestScale, [&] {
      std::shared_ptr<DeviceBuffer> scale = DeviceBuffer::allocate(builder.shared_gpu(), sizeof(float));
      if (shrinks) packer.pack_into(tiles, scale->data());
      return scale;
    });
    builder.interrupt(
        [packer, tiles, scale = const_cast<std::byte*>(largest_scale)] { packer.pack_into(tiles, scale); });
    matrix.tiles = tiles;
  }
  if (shrinks) matrix.shrink = shrink_of(builder.gpu(), largest_scale);
  return matrix;
}

}  // namespace temper::cuda
