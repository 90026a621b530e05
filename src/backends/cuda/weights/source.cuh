#pragma once

#include "backends/cuda/device/thread.cuh"
#include "backends/cuda/weights/tile_shape.h"
#include "core/dtype.h"
#include "quant/block.h"

namespace temper::cuda {

// A lane's view of the file's bytes while it packs a tile: its two rows, with columns counted from the tile's first.
// Past the matrix's edges it reads blocks of zero bytes, which every format decodes to zeros.
struct TileSource {
  const std::byte* rows[2];  // Null past the last row.
  const std::byte* zeros;
  DType dtype;
  int first_column;
  int columns;

  template <class T>
  TEMPER_DEVICE_INLINE const T& item(int row, int column, int columns_in_item) const {
    const bool present = rows[row] != nullptr && first_column + column < columns;
    return *(present ? reinterpret_cast<const T*>(rows[row]) + (first_column + column) / columns_in_item
                     : reinterpret_cast<const T*>(zeros));
  }

  template <class Format>
  TEMPER_DEVICE_INLINE const typename Format::Block& block(int row, int column) const {
    return item<typename Format::Block>(row, column, Format::kWeights);
  }

  template <class Format>
  TEMPER_DEVICE_INLINE quant::Group group(int row, int column) const {
    return Format::unpack(block<Format>(row, column), column % Format::kWeights / quant::kGroupWeights);
  }

  TEMPER_DEVICE_INLINE float number(int row, int column) const {
    if (dtype == DType::F32) return item<float>(row, column, 1);
    const uint16_t bits = item<uint16_t>(row, column, 1);
    return dtype == DType::F16 ? quant::from_f16_bits(bits) : __uint_as_float(uint32_t{bits} << 16);
  }
};

}  // namespace temper::cuda
