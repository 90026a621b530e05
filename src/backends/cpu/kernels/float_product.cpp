// F32, F16 and BF16 weights times f32 activations. A block is one input.

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/product_loops.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

// Twelve sums, three weights and an activation fill sixteen registers.
constexpr int kStripPanels = kRegisters == 16 ? 3 : 4;

struct FloatActivation {
  static constexpr int kInputs = 1;
  float value;

  void set(const float* x) { value = *x; }
};

template <class Elements>
struct Direct {
  using Activation = FloatActivation;
  static constexpr int kPanels = kStripPanels;

  template <int Rows>
  static void multiply(const ProductArgs& args, const Strip<kPanels>& strip, const Activation* x, float* sums) {
    constexpr int kStepBytes = Elements::kBytes * kLanes;
    constexpr int kLineSteps = kCacheLine / kStepBytes;
    FloatTile<Rows, kPanels> tile;
    const auto step = [&](int64_t input) __attribute__((always_inline)) {
      tile.add_product([&](int row) { return x[input * kTileRows + row].value; },
                       [&](int panel) { return Elements::read(strip.panels[panel] + input * kStepBytes); });
    };
    const int64_t distance = min<int64_t>(args.prefetch_bytes / kPanels, args.panel_bytes);
    const bool far = args.prefetch_bytes > kNearBytes;
    int64_t input = 0;
    for (; input + kLineSteps <= args.blocks; input += kLineSteps) {
      // Near their ends, the panels' streams go on in the next strip.
      int64_t ahead = distance;
      if (input * kStepBytes + ahead >= args.panel_bytes) ahead += (kPanels - 1) * args.panel_bytes;
      TEMPER_UNROLL
      for (const std::byte* panel : strip.panels) fetch_stream(panel + input * kStepBytes, ahead, far, 1);
      TEMPER_UNROLL
      for (int i = 0; i < kLineSteps; ++i) step(input + i);
    }
    for (; input < args.blocks; ++input) step(input);
    tile.write([&](int row) { return sums + row * args.sums_stride; });
  }
};

struct Tiled {
  using Activation = FloatActivation;
  using Block = F32;
  static constexpr int kPanels = kStripPanels;

  template <class Elements>
  TEMPER_FORCE_INLINE static void expand(const std::byte* source, Block& block) {
    block = Elements::read(source);
  }

  template <int Panels>
  [[gnu::noinline]] static void multiply(const Block* weights, const Activation* x, int64_t inputs,
                                         int64_t /*next_tile*/, float* sums, int64_t stride) {
    const auto start = [&](int row) { return sums + row * stride; };
    FloatTile<kTileRows, Panels> tile;
    tile.read(start);
#pragma GCC unroll 4
    for (int64_t input = 0; input < inputs; ++input, x += kTileRows, weights += Panels) {
      tile.add_product([&](int row) { return x[row].value; }, [&](int panel) { return weights[panel]; });
    }
    tile.write(start);
  }
};

template <class Elements>
constexpr const Products* kFloatProducts = &kProducts<Direct<Elements>, Tiled, Elements>;

}  // namespace

const Products* float_products(DType dtype) {
  if (dtype == DType::F32) return kFloatProducts<F32Elements>;
  if (dtype == DType::F16) return kFloatProducts<F16Elements>;
  return dtype == DType::BF16 ? kFloatProducts<BF16Elements> : nullptr;
}

}  // namespace temper::cpu::TEMPER_ISA
