#pragma once

// The loops around every product's inner kernel.

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/kernels/vector.h"

namespace temper::cpu::TEMPER_ISA {

// The panels of the strip that starts at `first`. A strip that runs past the last panel repeats it.
template <int Panels>
struct Strip {
  const std::byte* panels[Panels];

  TEMPER_FORCE_INLINE Strip(const ProductArgs& args, int first) {
    TEMPER_UNROLL
    for (int i = 0; i < Panels; ++i) panels[i] = args.panels + min(first + i, args.panel_count - 1) * args.panel_bytes;
  }
};

// Streams each strip from memory once; later tiles of rows find it in the cache. Kernel::multiply<Rows> takes a strip,
// a tile of activations and where its sums go.
template <class Kernel>
void multiply_direct(const ProductArgs& args) {
  const auto* activations = reinterpret_cast<const typename Kernel::Activation*>(args.activations);
  for (int panel = 0; panel < args.panel_count; panel += Kernel::kPanels) {
    const Strip<Kernel::kPanels> strip(args, panel);
    for (int row = 0; row < args.rows; row += kTileRows) {
      const auto* tile = activations + row * args.blocks;
      float* sums = args.sums + row * args.sums_stride + panel * kLanes;
      if (args.rows - row == 1) {
        Kernel::template multiply<1>(args, strip, tile, sums);
      } else if (args.rows - row == 2) {
        Kernel::template multiply<2>(args, strip, tile, sums);
      } else {
        Kernel::template multiply<kTileRows>(args, strip, tile, sums);
      }
    }
  }
}

// Expands as much of a strip as fits the first-level cache and runs every row past it. The same inputs serve each
// strip in turn, so that their activations stay in the second level. Kernel::multiply adds to the sums.
template <class Kernel, class Source>
void multiply_tiled(const ProductArgs& args) {
  using Block = typename Kernel::Block;
  constexpr int kPanels = Kernel::kPanels;
  static_assert(sizeof(Block) * kPanels <= kMaxExpandedBytes);
  const auto* activations = reinterpret_cast<const typename Kernel::Activation*>(args.activations);
  auto* expanded = reinterpret_cast<Block*>(args.workspace);  // [blocks][kPanels]
  const int64_t most_blocks = max<int64_t>(args.strip_bytes / (sizeof(Block) * kPanels), 1);
  const int64_t passes = (args.blocks + most_blocks - 1) / most_blocks;

  std::memset(args.sums, 0, (args.rows + kTileRows - 1) / kTileRows * kTileRows * args.sums_stride * sizeof(float));
  for (int64_t pass = 0; pass < passes; ++pass) {
    const int64_t first = args.blocks * pass / passes;
    const int64_t blocks = args.blocks * (pass + 1) / passes - first;
    for (int panel = 0; panel < args.panel_count; panel += kPanels) {
      const Strip<kPanels> strip(args, panel);
      for (int i = 0; i < kPanels; ++i) {
        for (int64_t block = 0; block < blocks; ++block) {
          const std::byte* source = strip.panels[i] + (first + block) * Source::kBytes * kLanes;
          prefetch(source + kPanels * args.panel_bytes, Source::kBytes * kLanes);
          Kernel::template expand<Source>(source, expanded[block * kPanels + i]);
        }
      }
      for (int row = 0; row < args.rows; row += kTileRows) {
        Kernel::multiply(expanded, activations + row * args.blocks + first * kTileRows, blocks,
                         args.sums + row * args.sums_stride + panel * kLanes, args.sums_stride);
      }
    }
  }
}

// Activation::set() takes Activation::kInputs floats. Missing rows become zeros.
template <class Activation>
void prepare(const float* x, int64_t inputs, int rows, std::byte* tile) {
  auto* out = reinterpret_cast<Activation*>(tile);
  for (int64_t first = 0; first < inputs; first += Activation::kInputs, out += kTileRows) {
    for (int row = 0; row < kTileRows; ++row) {
      if (row < rows) {
        out[row].set(x + row * inputs + first);
      } else {
        out[row] = {};
      }
    }
  }
}

template <class Kernel>
constexpr Product product_of(void (*multiply)(const ProductArgs&)) {
  using Activation = typename Kernel::Activation;
  return {Kernel::kPanels, Activation::kInputs, sizeof(Activation), prepare<Activation>, multiply};
}

template <class Direct, class Tiled, class Source>
constexpr Products kProducts = {product_of<Direct>(multiply_direct<Direct>),
                                product_of<Tiled>(multiply_tiled<Tiled, Source>)};

}  // namespace temper::cpu::TEMPER_ISA
