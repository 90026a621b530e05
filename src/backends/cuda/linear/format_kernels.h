#pragma once

#include <array>

#include "backends/cuda/linear/params.h"
#include "backends/cuda/weights/params.h"

namespace temper::cuda {

struct WgmmaShape {
  int row_tiles;  // A warp.
  int tokens;
  bool in_decode_order = false;  // That of spans.h, which takes three sets of sums.

  // The largest shape has no registers to spare for a merge.
  constexpr bool takes_parts() const { return row_tiles * tokens <= 128; }
};

constexpr std::array<WgmmaShape, 5> kWgmmaShapes = {{{2, 128}, {1, 128}, {1, 64}, {2, 32, true}, {1, 64, true}}};

// The kernels built for one weight format. A rare format has no wgmma kernel: its prompts run on tiles expanded to f16.
struct FormatKernels {
  int tile_columns;
  int tile_bytes;
  bool shrinks;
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
