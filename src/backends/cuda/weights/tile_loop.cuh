#pragma once

#include "backends/cuda/weights/visit_tile.cuh"

namespace temper::cuda {

// Calls visit(index, chunk) with each chunk of a tile, decoded and shrunk. The loop is not unrolled for the rare
// formats, whose decoders are long.
template <class Tile, class Visit>
TEMPER_DEVICE_INLINE void for_each_chunk(const Tile& tile, const Shrink& shrink, Visit visit) {
  constexpr bool kInBlocks = requires { tile.blocks; };
#pragma unroll(kInBlocks ? 1 : Tile::kChunks)
  for (int index = 0; index < Tile::kChunks; ++index) {
    int opaque_index = index;  // Told its range, nvcc 13.0 drops a mask from IQ2_XXS's addresses.
    if constexpr (kInBlocks) asm volatile("" : "+r"(opaque_index));
    visit(index, load_shrunk(tile, opaque_index, shrink));
  }
}

}  // namespace temper::cuda
