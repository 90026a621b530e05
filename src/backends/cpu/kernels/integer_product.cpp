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
    F32 sums[Rows] = {};
    for (int64_t block = 0; block < args.blocks; ++block, source += kBlockBytes, x += kTileRows) {
      const Unpacker<Source> weights{{{source}}};
      I32 totals[Rows][1] = {};
      TEMPER_UNROLL
      for (int span = 0; span < Math::kSpans; ++span) {
        prefetch(source + ahead + span * kSpanBytes, min(kSpanBytes, kBlockBytes - span * kSpanBytes));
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

template <class Math>
struct Tiled {
  using Activation = ByteActivation<Math>;
  using Block = Unpacked<Math>;
  static constexpr int kPanels = kRegisters / 8;

  template <class Source>
  TEMPER_FORCE_INLINE static void expand(const std::byte* source, Block& block) {
    block.set(Unpacker<Source>{{{source}}});
  }

  [[gnu::noinline]] static void multiply(const Block* weights, const Activation* x, int64_t blocks, float* sums,
                                         int64_t stride) {
    for (int64_t block = 0; block < blocks; ++block, weights += kPanels, x += kTileRows) {
      I32 storage[kTileRows][kPanels];
      I32 zero = {};
      if (Math::kSpans > 1) pin(zero);  // Or the stores become a memset, which is slow to start.
      TEMPER_UNROLL
      for (int i = 0; i < kTileRows * kPanels; ++i) storage[i / kPanels][i % kPanels] = zero;
      // The registers are for the spans' own sums, which change several times as often, so the totals are hidden
      // behind a pointer that the compiler cannot see through.
      auto* totals = &storage;
      if (Math::kSpans > 1) asm("" : "+r"(totals));
#pragma GCC unroll 1
      for (int span = 0; span < Math::kSpans; ++span) {
        add_span<Math>(weights, x, span, *totals);
        if (Math::kSpans > 1) asm("" ::: "memory");
      }
      add_blocks<Math>(*totals, weights, x, sums, stride);
    }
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
