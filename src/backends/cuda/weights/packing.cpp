#include "backends/cuda/weights/packing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cuda/linear/format_kernels.h"
#include "core/half.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int64_t kSlabBytes = 32 << 20;
constexpr int64_t kZeroBytes = 256;  // More than the largest block.
constexpr int64_t kMaxSlabRows = 32768;

// Sends the file's rows through a staging slab, from which the GPU itself rearranges them. In a format that
// shrinks, the tiles are followed by their largest scale.
class Packer {
 public:
  Packer(const std::shared_ptr<const Gpu>& gpu, const std::vector<Weight>& sources, const PackedMatrix& shape,
         bool interleave)
      : gpu_(gpu),
        sources_(sources),
        shape_(shape),
        interleave_(interleave),
        format_(format_kernels(sources[0]->dtype)),
        row_bytes_(sources[0]->row_bytes()),
        slab_rows_(round_up(std::min({kSlabBytes / row_bytes_ + 1, int64_t{shape.rows}, kMaxSlabRows}), kTileRows)),
        staging_(DeviceBuffer::allocate(gpu, kZeroBytes + slab_rows_ * row_bytes_)) {}

  std::shared_ptr<DeviceBuffer> pack() {
    const int64_t row_tile_bytes = int64_t{shape_.column_tiles} * format_.tile_bytes;
    const int64_t bytes = shape_.row_tiles * row_tile_bytes;
    std::shared_ptr<DeviceBuffer> tiles = DeviceBuffer::allocate(gpu_, bytes + (format_.shrinks ? 4 : 0));
    for (int64_t first = 0; first < shape_.rows; first += slab_rows_) {
      const int64_t rows = std::min(slab_rows_, shape_.rows - first);
      stage(first, rows);
      launch(
          *gpu_, format_.pack,
          {blocks(ceil_div(shape_.column_tiles, kLayoutWarps), ceil_div(rows, kTileRows)), kLayoutWarps * kWarpLanes},
          PackParams{.source = staging_->data() + kZeroBytes,
                     .zeros = staging_->data(),
                     .tiles = tiles->data() + first / kTileRows * row_tile_bytes,
                     .largest_scale = reinterpret_cast<float*>(tiles->data() + bytes),
                     .row_bytes = row_bytes_,
                     .dtype = sources_[0]->dtype,
                     .rows = static_cast<int>(rows),
                     .columns = shape_.columns,
                     .column_tiles = shape_.column_tiles,
                     .interleave = interleave_});
    }
    gpu_->synchronize();
    return tiles;
  }

 private:
  // Uploads each source's share of the packed rows from `first`, one after another.
  void stage(int64_t first, int64_t rows) {
    int64_t offset = kZeroBytes;
    int64_t rows_above = 0;
    for (const Weight& source : sources_) {
      const int64_t height = source->shape.rows();
      const auto own_row = [&](int64_t packed_row) {
        return std::clamp<int64_t>((interleave_ ? packed_row / 2 : packed_row) - rows_above, 0, height);
      };
      const std::span bytes(source->row(own_row(first)), source->row(own_row(first + rows)));
      rows_above = (rows_above + height) % (interleave_ ? shape_.rows / 2 : shape_.rows);
      if (bytes.empty()) continue;
      staging_->write(offset, bytes);
      source->release_pages(bytes);
      offset += std::ssize(bytes);
    }
  }

  std::shared_ptr<const Gpu> gpu_;
  const std::vector<Weight>& sources_;
  PackedMatrix shape_;
  bool interleave_;
  const FormatKernels& format_;
  int64_t row_bytes_;
  int64_t slab_rows_;
  std::shared_ptr<DeviceBuffer> staging_;
};

Shrink shrink_of(const Gpu& gpu, const PackedMatrix& matrix, int tile_bytes) {
  float largest_scale = 0;
  check(cudaMemcpyAsync(&largest_scale, matrix.tiles + int64_t{matrix.row_tiles} * matrix.column_tiles * tile_bytes, 4,
                        cudaMemcpyDeviceToHost, gpu.stream()),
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
    const std::vector<Weight> derived = {make_weight("", {rows, columns}, values)};
    return Packer(builder.shared_gpu(), derived, matrix, false).pack();
  });
  return matrix;
}

PackedMatrix packed_matrix(Builder& builder, const std::vector<Weight>& sources, WeightLayout layout) {
  int64_t rows = 0;
  for (const Weight& source : sources) rows += source->shape.rows();
  PackedMatrix matrix = packed_shape(sources[0]->dtype, rows, sources[0]->shape.columns());
  matrix.tiles = builder.packed(sources, layout, [&] {
    return Packer(builder.shared_gpu(), sources, matrix, layout == WeightLayout::InterleavedTiles).pack();
  });
  if (const FormatKernels& format = format_kernels(sources[0]->dtype); format.shrinks)
    matrix.shrink = shrink_of(builder.gpu(), matrix, format.tile_bytes);
  return matrix;
}

}  // namespace temper::cuda
