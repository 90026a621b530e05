#pragma once

#include <array>

#include "backends/cuda/linear/params.h"
#include "backends/cuda/weights/params.h"

namespace temper::cuda {

struct WgmmaShape {
  int row_tiles;  // A warp.
  int tokens;
};

constexpr std::array<WgmmaShape, 3> kWgmmaShapes = {{{2, 128}, {1, 128}, {1, 64}}};

// The kernels built for one weight format. A rare format has no wgmma kernel: its prompts run on tiles expanded to f16.
struct FormatKernels {
  int tile_columns;
  int tile_bytes;
  Kernel<PackParams> pack;
  Kernel<ExpandParams> expand;
  Kernel<LookupParams> look_up;
  std::array<Kernel<WgmmaParams>, kWgmmaShapes.size()> wgmma;
};

const FormatKernels& format_kernels(DType dtype);

// Defined in formats/, a few formats to a file so that they compile side by side.
template <DType kType>
FormatKernels instantiate();

}  // namespace temper::cuda
