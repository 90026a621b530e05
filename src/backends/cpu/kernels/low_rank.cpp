// An adapter's first factor has too few rows to fill panels, so its vectors run along the inputs. The second has too
// few inputs for that, so its vectors run along the outputs, and it goes on from the sums of the base product. In both
// a sum takes its terms in one order, whatever tile it falls in.

#include "backends/cpu/kernels/low_rank.h"

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/kernels/float_tile.h"

namespace temper::cpu::TEMPER_ISA {
namespace {

// Twelve sums, three weights and an activation fill sixteen registers.
constexpr int kTileColumns = 3;

// Covers a range with runs of `Size`, and what is left with ever shorter ones: visit<length>(first).
template <int Size, class Visit>
TEMPER_FORCE_INLINE void in_runs(int first, int end, const Visit& visit) {
  for (; first + Size <= end; first += Size) visit.template operator()<Size>(first);
  if constexpr (Size > 1) in_runs<(Size + 1) / 2>(first, end, visit);
}

template <int Rows>
TEMPER_FORCE_INLINE bool is_zero_column(const float* top, int64_t stride) {
  for (int row = 0; row < Rows; ++row) {
    if (top[row * stride] != 0) return false;
  }
  return true;
}

template <class Elements>
TEMPER_FORCE_INLINE F32 read_first(const std::byte* address, int64_t count) {
  if (count >= kLanes) return Elements::read(address);
  std::byte padded[Elements::kBytes * kLanes] = {};
  std::memcpy(padded, address, count * Elements::kBytes);
  return Elements::read(padded);
}

template <class Elements, int Rows, int Ranks>
void project_tile(const DownArgs& args, int first_row, int first_rank) {
  const int64_t inputs = args.inputs;
  const float* x = args.x + first_row * inputs;
  const std::byte* down = args.down + first_rank * inputs * Elements::kBytes;
  const float* gains = args.gains + first_row * args.gains_stride + first_rank;
  bool unused = true;
  for (int rank = 0; rank < Ranks; ++rank) unused &= is_zero_column<Rows>(gains + rank, args.gains_stride);

  F32 sums[Rows][Ranks] = {};
  const auto step = [&](int64_t input, int64_t count) __attribute__((always_inline)) {
    F32 weights[Ranks];
    TEMPER_UNROLL
    for (int rank = 0; rank < Ranks; ++rank) {
      weights[rank] = read_first<Elements>(down + (rank * inputs + input) * Elements::kBytes, count);
    }
    TEMPER_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const F32 values = load_first(x + row * inputs + input, count);
      TEMPER_UNROLL
      for (int rank = 0; rank < Ranks; ++rank) sums[row][rank] = fma(values, weights[rank], sums[row][rank]);
    }
  };
  int64_t input = unused ? inputs : 0;
  for (; input + kLanes <= inputs; input += kLanes) step(input, kLanes);
  if (input < inputs) step(input, inputs - input);

  float* narrow = args.narrow + first_row * args.narrow_stride + first_rank;
  TEMPER_UNROLL
  for (int i = 0; i < Rows * Ranks; ++i) {
    const int row = i / Ranks;
    const int rank = i % Ranks;
    const float gain = gains[row * args.gains_stride + rank];
    // An adapter that a row does not use must not reach it, even by overflowing.
    narrow[row * args.narrow_stride + rank] = gain == 0 ? 0 : gain * sum_lanes(sums[row][rank]);
  }
}

template <class Elements>
void project_down(const DownArgs& args) {
  in_runs<kTileRows>(0, args.rows, [&]<int Rows>(int row) {
    in_runs<kTileColumns>(0, args.ranks,
                          [&]<int Ranks>(int rank) { project_tile<Elements, Rows, Ranks>(args, row, rank); });
  });
}

template <class Elements, int Rows>
void add_up_rows(const UpArgs& args, int first_row) {
  constexpr int64_t kStepBytes = Elements::kBytes * kLanes;
  const int64_t panel_bytes = args.ranks * kStepBytes;
  const int64_t stride = args.narrow_stride;
  const float* narrow = args.narrow + first_row * stride;
  int first = 0;
  int end = args.ranks;
  while (first < end && is_zero_column<Rows>(narrow + first, stride)) ++first;
  while (first < end && is_zero_column<Rows>(narrow + end - 1, stride)) --end;

  in_runs<kTileColumns>(0, args.panel_count, [&]<int Panels>(int first_panel) {
    const std::byte* up = args.panels + first_panel * panel_bytes;
    const auto start = [&](int row) { return args.sums + (first_row + row) * args.sums_stride + first_panel * kLanes; };
    FloatTile<Rows, Panels> tile;
    tile.read(start);
    for (int rank = first; rank < end; ++rank) {
      tile.add_product([&](int row) { return narrow[row * stride + rank]; },
                       [&](int panel) { return Elements::read(up + panel * panel_bytes + rank * kStepBytes); });
    }
    tile.write(start);
  });
}

template <class Elements>
void add_up(const UpArgs& args) {
  in_runs<kTileRows>(0, args.rows, [&]<int Rows>(int row) { add_up_rows<Elements, Rows>(args, row); });
}

template <class Elements>
constexpr LowRankKernels kLowRank = {project_down<Elements>, add_up<Elements>};

}  // namespace

const LowRankKernels* low_rank(DType dtype) {
  if (dtype == DType::F32) return &kLowRank<F32Elements>;
  return dtype == DType::F16 ? &kLowRank<F16Elements> : &kLowRank<BF16Elements>;
}

}  // namespace temper::cpu::TEMPER_ISA
