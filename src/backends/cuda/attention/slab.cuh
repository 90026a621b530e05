#pragma once

// Writing and reading the slabs of slab.h.

#include <cuda_bf16.h>

#include <type_traits>

#include "backends/cuda/attention/slab.h"
#include "backends/cuda/device/mma.cuh"
#include "backends/cuda/device/reduce.cuh"

namespace temper::cuda {

// Calls visit(std::integral_constant<DType, dtype>). The switch is uniform, and stands outside the loops.
template <class Visit>
TEMPER_DEVICE_INLINE void visit_cache_type(DType dtype, Visit visit) {
  // clang-format off
  switch (dtype) {
    case DType::F16:  return visit(std::integral_constant<DType, DType::F16>{});
    case DType::BF16: return visit(std::integral_constant<DType, DType::BF16>{});
    case DType::Q8_0: return visit(std::integral_constant<DType, DType::Q8_0>{});
    case DType::Q5_1: return visit(std::integral_constant<DType, DType::Q5_1>{});
    case DType::Q5_0: return visit(std::integral_constant<DType, DType::Q5_0>{});
    case DType::Q4_1: return visit(std::integral_constant<DType, DType::Q4_1>{});
    default:          return visit(std::integral_constant<DType, DType::Q4_0>{});
  }
  // clang-format on
}

// A warp stores one block of one position, an element a lane, rounding as quant/codec.h's encode() does.
TEMPER_DEVICE_INLINE void store_block(const Slabs& slabs, std::byte* slab, int position, int block, float value) {
  const int lane = lane_index();
  const CacheType type = cache_type(slabs.dtype);
  auto* half_word =
      reinterpret_cast<uint16_t*>(slab + (kBlockElements * block + lane) / type.plane_elements() * kPlaneBytes) +
      8 * position + lane % 8;
  if (type.is_float()) {
    if (kBlockElements * block + lane >= slabs.head_size) return;
    *half_word =
        slabs.dtype == DType::F16 ? __half_as_ushort(to_half(value)) : __bfloat16_as_ushort(__float2bfloat16(value));
    return;
  }

  const float high = warp_reduce(value, Max{});
  const float low = -warp_reduce(-value, Max{});
  const auto top_code = static_cast<float>((1 << type.bits) - 1);
  const float offset = type.has_offset ? low : 0;
  float scale = (high - low) / top_code;
  if (!type.has_offset) {
    const float magnitude = fmaxf(high, -low);
    const float peak = __shfl_sync(kAllLanes, value, __ffs(__ballot_sync(kAllLanes, fabsf(value) == magnitude)) - 1);
    scale = type.bits == 8 ? magnitude / 127 : peak / static_cast<float>(-type.zero);
  }
  const float level = (value - offset) * (scale != 0 ? 1 / scale : 0);
  const auto zero = static_cast<float>(type.zero);
  const auto code =
      static_cast<uint32_t>(fminf(type.bits == 8 ? roundf(level) + zero : level + (zero + 0.5F), top_code));

  const int field = lane % type.plane_elements() / 8;
  uint32_t fields = (code & ((1U << type.field_bits()) - 1)) << field * type.field_bits();
  for (int distance = 8; distance < type.plane_elements(); distance *= 2) fields |= shuffle_xor(fields, distance);
  if (field == 0) *half_word = fields;

  const uint32_t fifths = __reduce_or_sync(kAllLanes, (code >> 4 & 1) << (lane % 2 * 16 + lane / 8 * 4 + lane % 8 / 2));
  if (lane != 0) return;
  const int index = block * kSlabPositions + position;
  reinterpret_cast<half*>(slab + type.scales_at(slabs.head_size))[index] = to_half(scale);
  if (type.has_offset) reinterpret_cast<half*>(slab + type.offsets_at(slabs.head_size))[index] = to_half(offset);
  if (type.bits == 5) reinterpret_cast<uint32_t*>(slab + type.fifths_at(slabs.head_size))[index] = fifths;
}

template <DType kDType>
class SlabReader {
 public:
  static constexpr TEMPER_DEVICE_INLINE CacheType type() { return cache_type(kDType); }
  static constexpr int kBlockPlanes = kBlockElements / cache_type(kDType).plane_elements();

  TEMPER_DEVICE_INLINE SlabReader(const std::byte* slab, int head_size) : slab_(slab), head_size_(head_size) {}

  // One block of 16 positions from `first`, out of shared memory, as tensor-core right operands: pairs[h][j] is for
  // positions 8h to 8h + 7 and elements 8j to 8j + 7. A pair is two elements, or two positions if transposed.
  // Past the head's size it repeats the head's end, which is finite, and which callers weigh by zero or discard.
  template <bool kTransposed>
  TEMPER_DEVICE_INLINE void load_fragments(uint32_t (&pairs)[2][4], int first, int block) const {
    const int lane = lane_index();
    uint32_t raw[kBlockPlanes < 2 ? 1 : kBlockPlanes / 2][4];  // [plane / 2][2 * (plane % 2) + h]
#pragma unroll
    for (int i = 0; i < kBlockPlanes; i += 2) {
      const int plane = min(block * kBlockPlanes + i + lane / 16, head_size_ / type().plane_elements() - 1);
      load_matrices<kTransposed>(raw[i / 2], shared_address(slab_) + plane * kPlaneBytes + 16 * (first + lane % 16));
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const int index = min(block, head_size_ / kBlockElements - 1) * kSlabPositions + first + 8 * h;
      const Factors factors = kTransposed ? factors_of_two(index + 2 * quad_lane(), quad_index())
                                          : factors_of_one(index + quad_index(), quad_lane());
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int plane = j * kBlockPlanes / 4;
        pairs[h][j] = decode(raw[plane / 2][2 * (plane % 2) + h], j, factors);
      }
    }
  }

  // One block of one position, from any memory, as the rows of four f16 planes.
  TEMPER_DEVICE_INLINE void load_rows(uint4 (&rows)[4], int position, int block) const {
    uint4 raw[kBlockPlanes];
#pragma unroll
    for (int i = 0; i < kBlockPlanes; ++i) {
      const int plane = min(block * kBlockPlanes + i, head_size_ / type().plane_elements() - 1);
      raw[i] = reinterpret_cast<const uint4*>(slab_ + plane * kPlaneBytes)[position];
    }
    const Factors first = factors_of_one(block * kSlabPositions + position, 0);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const uint4 words = raw[j * kBlockPlanes / 4];
      const auto pair = [&](uint32_t word, int i) {
        return decode(word, j, {first.scale, first.offset, first.fifths >> i});
      };
      rows[j] = {pair(words.x, 0), pair(words.y, 1), pair(words.z, 2), pair(words.w, 3)};
    }
  }

 private:
  // What a pair needs beside its fields. Its fifth bits for field j are at bit 4j of each half.
  struct Factors {
    half2 scale;
    half2 offset;
    uint32_t fifths;
  };

  template <class T>
  TEMPER_DEVICE_INLINE T read(int offset_bytes) const {
    return *reinterpret_cast<const T*>(slab_ + offset_bytes);
  }

  // For half-words 2 * pair and the next, of one position.
  TEMPER_DEVICE_INLINE Factors factors_of_one(int index, int pair) const {
    Factors factors{};
    if (!type().is_float()) factors.scale = __half2half2(read<half>(type().scales_at(head_size_) + 2 * index));
    if (type().has_offset) factors.offset = __half2half2(read<half>(type().offsets_at(head_size_) + 2 * index));
    if (type().bits == 5) factors.fifths = read<uint32_t>(type().fifths_at(head_size_) + 4 * index) >> pair;
    return factors;
  }

  // For one half-word of two positions.
  TEMPER_DEVICE_INLINE Factors factors_of_two(int index, int half_word) const {
    Factors factors{};
    if (!type().is_float()) factors.scale = read<half2>(type().scales_at(head_size_) + 2 * index);
    if (type().has_offset) factors.offset = read<half2>(type().offsets_at(head_size_) + 2 * index);
    if (type().bits == 5) {
      const uint2 both = read<uint2>(type().fifths_at(head_size_) + 4 * index);
      factors.fifths = __byte_perm(both.x, both.y, half_word % 2 == 0 ? 0x5410 : 0x7632) >> half_word / 2;
    }
    return factors;
  }

  // The pair that `word` holds of the block's elements 8j to 8j + 7.
  static TEMPER_DEVICE_INLINE uint32_t decode(uint32_t word, int j, const Factors& factors) {
    if constexpr (kDType == DType::F16) {
      return word;
    } else if constexpr (kDType == DType::BF16) {
      return pack_halves(__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000U));
    } else {
      const int position = j * type().field_bits() % 16;
      const half2 codes = type().bits == 5
                              ? split_fields_to_halves<4, 1>(word, position, factors.fifths, position, type().zero)
                              : fields_to_halves(word, position, type().bits, type().zero);
      return as_bits(type().has_offset ? __hfma2(codes, factors.scale, factors.offset) : __hmul2(codes, factors.scale));
    }
  }

  const std::byte* slab_;
  int head_size_;
};

}  // namespace temper::cuda
