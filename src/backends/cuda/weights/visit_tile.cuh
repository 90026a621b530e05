#pragma once

#include <type_traits>

#include "backends/cuda/weights/tiles.cuh"

namespace temper::cuda {

TEMPER_DEVICE_INLINE const HalfTile& half_tile(const PackedMatrix& matrix, int64_t row_tile, int column_tile) {
  return reinterpret_cast<const HalfTile*>(matrix.tiles)[row_tile * matrix.column_tiles + column_tile];
}

// Calls visit(std::type_identity<the tile that holds dtype>). Put round an inner loop, the uniform switch lets one
// kernel serve every format, and one launch several. Without kAllFormats, the format is_usual().
template <bool kAllFormats = true, class Visit>
TEMPER_DEVICE_INLINE void visit_tile(DType dtype, Visit visit) {
  switch (dtype) {
#define TEMPER_CASE(name, id, weights, bytes)                                                                  \
  case DType::name:                                                                                            \
    if constexpr (kAllFormats || is_usual(DType::name)) return visit(std::type_identity<Tile<quant::name>>{}); \
    __builtin_unreachable();
    TEMPER_BLOCK_FORMATS(TEMPER_CASE)
#undef TEMPER_CASE
    default:
      return visit(std::type_identity<HalfTile>{});
  }
}

}  // namespace temper::cuda
