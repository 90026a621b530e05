#pragma once

// The loops around every product's inner kernel.

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/kernels/float_tile.h"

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

// More than this would crowd the first-level cache.
constexpr int kNearBytes = 8 << 10;

// Fetches a stream's bytes from `ahead` on. From `far` they come in two steps, by way of the second-level cache.
TEMPER_FORCE_INLINE void fetch_stream(const std::byte* stream, int64_t ahead, bool far, int bytes) {
  if (far) prefetch_far(stream + ahead, bytes);
  prefetch(stream + (far ? 512 : ahead), bytes);
}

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

// A range of blocks in a few neighbouring panels: what a tiled product expands at once.
struct Piece {
  const std::byte* start;
  int panels;
  int64_t first_block;
  int64_t blocks;
};

// Runs every tile of rows past an expanded piece. Meanwhile, a little with each tile, it fetches the weights of the
// next piece: asked for all at once they would stall the core for as long as they take to come.
template <class Kernel, int Panels = Kernel::kPanels>
void multiply_piece(const ProductArgs& args, const Piece& piece, const Piece& next, int block_bytes, float* sums) {
  if constexpr (Panels > 1) {
    if (piece.panels < Panels) return multiply_piece<Kernel, Panels - 1>(args, piece, next, block_bytes, sums);
  }
  const auto* weights = reinterpret_cast<const typename Kernel::Block*>(args.workspace);
  const auto* x =
      reinterpret_cast<const typename Kernel::Activation*>(args.activations) + piece.first_block * kTileRows;
  const int64_t tiles = (args.rows + kTileRows - 1) / kTileRows;
  const int64_t tile_lines = next.blocks * block_bytes / (tiles * kCacheLine) + 1;
  const std::byte* wanted = next.start;
  for (int64_t tile = 0; tile < tiles; ++tile, x += args.blocks * kTileRows, sums += kTileRows * args.sums_stride) {
    for (int64_t line = 0; line < tile_lines; ++line, wanted += kCacheLine) {
      for (int panel = 0; panel < next.panels; ++panel) prefetch_far(wanted + panel * args.panel_bytes);
    }
    if (piece.first_block == 0) {
      FloatTile<kTileRows, Panels>().write([&](int row) { return sums + row * args.sums_stride; });
    }
    Kernel::template multiply<Panels>(weights, x, piece.blocks, args.blocks * kTileRows, sums, args.sums_stride);
  }
}

// Expands as much of a strip as fits the first-level cache and runs every row past it. The same inputs serve each
// strip in turn, so that their activations stay in the second level. Kernel::multiply<Panels> adds to the sums of a
// tile, and is told how far on the next tile's activations are.
template <class Kernel, class Source>
void multiply_tiled(const ProductArgs& args) {
  using Block = typename Kernel::Block;
  constexpr int kPanels = Kernel::kPanels;
  constexpr int kBlockBytes = Source::kBytes * kLanes;
  static_assert(sizeof(Block) * kPanels <= kMaxExpandedBytes);
  auto* expanded = reinterpret_cast<Block*>(args.workspace);  // [blocks][panels]
  const int64_t most_blocks = max<int64_t>(args.strip_bytes / (sizeof(Block) * kPanels), 1);
  const int64_t passes = (args.blocks + most_blocks - 1) / most_blocks;
  const auto piece_at = [&](int64_t pass, int panel) -> Piece {
    if (panel >= args.panel_count) {
      ++pass;
      panel = 0;
    }
    if (pass == passes) return {args.next_panels, args.next_panels ? kPanels : 0, 0, args.blocks / passes};
    const int64_t first = args.blocks * pass / passes;
    return {args.panels + panel * args.panel_bytes + first * kBlockBytes, min(args.panel_count - panel, kPanels), first,
            args.blocks * (pass + 1) / passes - first};
  };

  for (int64_t pass = 0; pass < passes; ++pass) {
    for (int panel = 0; panel < args.panel_count; panel += kPanels) {
      const Piece piece = piece_at(pass, panel);
      for (int i = 0; i < piece.panels; ++i) {
        const std::byte* source = piece.start + i * args.panel_bytes;
        for (int64_t block = 0; block < piece.blocks; ++block, source += kBlockBytes) {
          Kernel::template expand<Source>(source, expanded[block * piece.panels + i]);
        }
      }
      multiply_piece<Kernel>(args, piece, piece_at(pass, panel + kPanels), kBlockBytes, args.sums + panel * kLanes);
    }
  }
}

// Activation::set() takes Activation::kInputs floats. Missing rows become zeros. The next tile's rows are fetched
// meanwhile.
template <class Activation>
void prepare(const float* x, int64_t inputs, int rows, std::byte* tile) {
  auto* out = reinterpret_cast<Activation*>(tile);
  for (int64_t first = 0; first < inputs; first += Activation::kInputs, out += kTileRows) {
    for (int row = 0; row < kTileRows; ++row) {
      if (row < rows) {
        if (Activation::kInputs > 1) prefetch_far(x + (kTileRows + row) * inputs + first, 4 * Activation::kInputs);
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
