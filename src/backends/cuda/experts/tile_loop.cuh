#pragma once

#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

// Calls visit(index, chunk) with each chunk of a tile, decoded. The loop is not unrolled for the rare formats, whose
// decoders are long.
template <class Tile, class Visit>
TEMPER_DEVICE_INLINE void for_each_chunk(const Tile& tile, Visit visit) {
  constexpr int kUnrolled = requires { tile.blocks; } ? 1 : Tile::kChunks;
#pragma unroll kUnrolled
  for (int index = 0; index < Tile::kChunks; ++index) visit(index, tile.load(index));
}

}  // namespace temper::cuda
