#include "backends/cpu/panels.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernel_table.h"
#include "quant/formats.h"

namespace temper::cpu {
namespace {

// A block whose bytes from FirstHalf to EndHalf are 16-bit fields.
template <int Bytes, int FirstHalf, int EndHalf>
struct Interleaved {
  template <class Visit>
  static void for_fields(int64_t blocks, const Visit& visit) {
    for (int64_t start = 0; start < blocks * Bytes; start += Bytes) {
      for (int offset = 0; offset < FirstHalf; offset += 4) visit(start + offset, 4);
      for (int offset = FirstHalf; offset < EndHalf; offset += 2) visit(start + offset, 2);
      for (int offset = EndHalf; offset < Bytes; offset += 4) visit(start + offset, 4);
    }
  }

  static void put(const std::byte* row, int64_t blocks, int lanes, int lane, std::byte* panel) {
    for_fields(blocks, [=](int64_t at, int size) { std::memcpy(panel + at * lanes + lane * size, row + at, size); });
  }

  static void get(const std::byte* panel, int64_t blocks, int lanes, int lane, std::byte* row) {
    for_fields(blocks, [=](int64_t at, int size) { std::memcpy(row + at, panel + at * lanes + lane * size, size); });
  }

  static constexpr PanelLayout::Codec kCodec = {put, get, 0};
};

// The scale is a 16-bit field. A second one follows it wherever the block's size would otherwise leave two bytes over.
template <class Block>
using InterleavedBlock =
    Interleaved<sizeof(Block), offsetof(Block, scale), offsetof(Block, scale) + 4 - sizeof(Block) % 4>;

template <class Format>
struct Decoded {
  static_assert(!Format::kHasOffset);
  static constexpr int kWeights = std::min(Format::kScaleSpan, 32);
  static constexpr int kGroups = kWeights / quant::kGroupWeights;

  static void put(const std::byte* row, int64_t blocks, int lanes, int lane, std::byte* panel) {
    const auto* block = reinterpret_cast<const typename Format::Block*>(row);
    std::byte* word = panel + 4 * lane;
    for (int64_t index = 0; index < blocks; ++index) {
      for (int number = 0; number < Format::kWeights / quant::kGroupWeights; ++number) {
        const quant::Group group = Format::unpack(block[index], number);
        if (number % kGroups == 0) {
          std::memcpy(word, &group.scale, 4);
          word += 4 * lanes;
        }
        for (int i = 0; i < quant::kGroupWeights; i += 4, word += 4 * lanes) std::memcpy(word, group.codes + i, 4);
      }
    }
  }

  static constexpr PanelLayout::Codec kCodec = {put, nullptr, kWeights};
};

template <class Format>
constexpr bool kHasKernels = false;

#define TEMPER_MARK(name) \
  template <>             \
  constexpr bool kHasKernels<quant::name> = true;
TEMPER_PANEL_FORMATS(TEMPER_MARK)
#undef TEMPER_MARK

PanelLayout::Codec codec_of(DType dtype) {
  if (dtype == DType::F32) return Interleaved<4, 0, 0>::kCodec;
  if (is_float(dtype)) return Interleaved<2, 0, 2>::kCodec;
  return quant::visit_format(dtype, []<class Format>(Format) -> PanelLayout::Codec {
    if constexpr (kHasKernels<Format>) {
      return InterleavedBlock<typename Format::Block>::kCodec;
    } else {
      return Decoded<Format>::kCodec;
    }
  });
}

}  // namespace

PanelLayout::PanelLayout(DType dtype, int64_t columns, int lanes)
    : codec_(codec_of(dtype)),
      lanes_(lanes),
      blocks_(columns / info(dtype).block_elements),
      row_bytes_(size_bytes(dtype, columns)),
      panel_bytes_(lanes * (decoded_weights() > 0 ? columns + columns / decoded_weights() * 4 : row_bytes_)) {}

void PanelLayout::pack(const std::byte* rows, int64_t count, std::byte* panels) const {
  if (count % lanes_ != 0) std::memset(panels + count / lanes_ * panel_bytes_, 0, panel_bytes_);
  for (int64_t index = 0; index < count; ++index) put_row(rows + index * row_bytes_, index, panels);
}

void PanelLayout::put_row(const std::byte* row, int64_t index, std::byte* panels) const {
  codec_.put(row, blocks_, lanes_, static_cast<int>(index % lanes_), panels + index / lanes_ * panel_bytes_);
}

void PanelLayout::get_row(const std::byte* panels, int64_t index, std::byte* row) const {
  codec_.get(panels + index / lanes_ * panel_bytes_, blocks_, lanes_, static_cast<int>(index % lanes_), row);
}

}  // namespace temper::cpu
