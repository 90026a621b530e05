// Quantized weights times activations rounded to 8 bits. Each lane owns one output, so nothing is summed across lanes.

#include <type_traits>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product_loops.h"
#include "backends/cpu/kernels/winograd.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

// One panel at a time: a single stream from memory.
template <class Source>
struct Direct {
  using Math = typename Source::Math;
  using Activation = ByteActivation<Math>;
  static constexpr int kPanels = 1;

  template <int Rows>
  static void multiply(const ProductArgs& args, const Strip<1>& strip, const Activation* x, float* out) {
    constexpr int kBlockBytes = Source::kBytes * kLanes;
    constexpr int kSpanBytes = (kBlockBytes / Math::kSpans + kCacheLine - 1) / kCacheLine * kCacheLine;
    const std::byte* source = strip.panels[0];
    const int64_t ahead = args.prefetch_bytes;
    const bool far = ahead > kNearBytes;
    F32 sums[Rows] = {};
    for (int64_t block = 0; block < args.blocks; ++block, source += kBlockBytes, x += kTileRows) {
      const Unpacker<Source> weights{{{source}}};
      I32 totals[Rows][1] = {};
      TEMPER_UNROLL
      for (int span = 0; span < Math::kSpans; ++span) {
        fetch_stream(source + span * kSpanBytes, ahead, far, min(kSpanBytes, kBlockBytes - span * kSpanBytes));
        add_span<Math>(&weights, x, span, totals);
        TEMPER_UNROLL
        for (auto& total : totals) pin(total[0]);
        // Loading a word again for a later plane is cheaper than spilling it.
        if (Math::kSpans > 1 && (Rows > 1 || span % 2 == 1)) asm("" ::: "memory");
      }
      TEMPER_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row] = add_block<Math>(sums[row], totals[row][0], weights, x[row]);
    }
    TEMPER_UNROLL
    for (int row = 0; row < Rows; ++row) store(out + row * args.sums_stride, sums[row]);
  }
};

// A tile has three levels of sums: a span's, a block's total, and the floats. With 32 registers the two that change
// most often stay in them, twelve of each; with 16 only the spans' do.
template <class Math>
struct Tiled {
  using Activation = ByteActivation<Math>;
  using Block = Unpacked<Math>;
  static constexpr bool kRoomy = kRegisters > 16;
  static constexpr int kPanels = kRoomy ? 3 : 2;

  template <class Source>
  TEMPER_FORCE_INLINE static void expand(const std::byte* source, Block& block) {
    block.set(Unpacker<Source>{{{source}}});
  }

  template <int Panels>
  [[gnu::noinline]] static void multiply(const Block* weights, const Activation* x, int64_t blocks, int64_t next_tile,
                                         float* sums, int64_t stride) {
    if constexpr (kRoomy && Math::kSpans == 1) {
      const auto start = [&](int row) { return sums + row * stride; };
      FloatTile<kTileRows, Panels> tile;
      tile.read(start);
      for (int64_t block = 0; block < blocks; ++block, weights += Panels, x += kTileRows) {
        prefetch(x + next_tile, kTileRows * sizeof(Activation));
        I32 totals[kTileRows][Panels] = {};
        add_span<Math>(weights, x, 0, totals);
        TEMPER_UNROLL
        for (int i = 0; i < kTileRows * Panels; ++i) {
          F32& sum = tile.sums[i / Panels][i % Panels];
          sum = add_block<Math>(sum, totals[i / Panels][i % Panels], weights[i % Panels], x[i / Panels]);
        }
      }
      tile.write(start);
    } else {
      for (int64_t block = 0; block < blocks; ++block, weights += Panels, x += kTileRows) {
        add_to_memory<Panels>(weights, x, next_tile, sums, stride);
      }
    }
  }

 private:
  template <int Panels>
  TEMPER_FORCE_INLINE static void add_to_memory(const Block* weights, const Activation* x, int64_t next_tile,
                                                float* sums, int64_t stride) {
    // Where the totals cannot have registers they are hidden behind a pointer that the compiler cannot see through.
    constexpr bool kHidden = !kRoomy && Math::kSpans > 1;
    I32 storage[kTileRows][Panels];
    I32 zero = {};
    if (Math::kSpans > 1) pin(zero);  // Or the stores become a memset, which is slow to start.
    TEMPER_UNROLL
    for (int i = 0; i < kTileRows * Panels; ++i) storage[i / Panels][i % Panels] = zero;
    auto* totals = &storage;
    if (kHidden) asm("" : "+r"(totals));
#pragma GCC unroll 1
    for (int span = 0; span < Math::kSpans; ++span) {
      constexpr int kShare = kTileRows * sizeof(Activation) / Math::kSpans;
      prefetch(reinterpret_cast<const std::byte*>(x + next_tile) + span * kShare, kShare);
      add_span<Math>(weights, x, span, *totals);
      if (kHidden) asm("" ::: "memory");
      TEMPER_UNROLL
      for (int i = 0; i < (kRoomy ? kTileRows * Panels : 0); ++i) pin(storage[i / Panels][i % Panels]);
    }
    add_blocks<Math>(*totals, weights, x, sums, stride);
  }
};

template <class Math>
using TiledFor = std::conditional_t<Math::kSigned && !kWideDot && Math::kSteps >= kLanes, Winograd<Math>, Tiled<Math>>;

template <class Format>
constexpr const Products* kIntegerProducts =
    &kProducts<Direct<Panel<Format>>, TiledFor<typename Panel<Format>::Math>, Panel<Format>>;

}  // namespace

const Products* integer_products(DType dtype) {
  switch (dtype) {
#define TEMPER_CASE(name) \
  case DType::name:       \
    return kIntegerProducts<quant::name>;
    TEMPER_PANEL_FORMATS(TEMPER_CASE)
#undef TEMPER_CASE
    default:
      return nullptr;
  }
}

const Products* decoded_products(int block_weights) {
  return block_weights == 16 ? kIntegerProducts<DecodedBlock<16>> : kIntegerProducts<DecodedBlock<32>>;
}

}  // namespace temper::cpu::TEMPER_ISA
