#pragma once

#include "backends/cuda/linear/format_kernels.h"
#include "backends/cuda/linear/wgmma_kernel.cuh"
#include "backends/cuda/weights/layout_kernels.cuh"

namespace temper::cuda {

template <class Tile>
FormatKernels rare_format() {
  static_assert(sizeof(Tile) % 16 == 0);
  return {.tile_columns = Tile::kChunks * kChunkColumns,
          .tile_bytes = sizeof(Tile),
          .shrinks = Shrinks<Tile>,
          .pack = pack_tiles<Tile>,
          .expand = expand_tiles<Tile>,
          .look_up = look_up_rows<Tile>,
          .wgmma = {}};
}

template <class Tile>
FormatKernels common_format() {
  FormatKernels kernels = rare_format<Tile>();
  kernels.wgmma = {wgmma_product<Tile, 0>, wgmma_product<Tile, 1>, wgmma_product<Tile, 2>, wgmma_product<Tile, 3>,
                   wgmma_product<Tile, 4>};
  return kernels;
}

// TEMPER_INSTANTIATE(Q4_K, common_format)
#define TEMPER_INSTANTIATE(name, kernels)    \
  template <>                                \
  FormatKernels instantiate<DType::name>() { \
    return kernels<Tile<quant::name>>();     \
  }

}  // namespace temper::cuda
