#pragma once

// Writing and reading the slabs of slab.h.

#include <cuda_bf16.h>

#include <type_traits>

#include "backends/cuda/attention/slab.h"
#include "backends/cuda/device/async_copy.cuh"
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

// One block of one position, which a warp encodes, an element a lane, rounding as quant/codec.h's encode() does.
class EncodedBlock {
 public:
  TEMPER_DEVICE_INLINE EncodedBlock(DType dtype, float value) : type_(cache_type(dtype)) {
    if (type_.is_float()) {
      fields_ = dtype == DType::F16 ? __half_as_ushort(to_half(value)) : __bfloat16_as_ushort(__float2bfloat16(value));
      return;
    }
    const int lane = lane_index();
    const auto top_code = static_cast<float>((1 << type_.bits) - 1);
    if (type_.has_offset) {
      offset_ = -warp_reduce(-value, Max{});
      scale_ = (warp_reduce(value, Max{}) - offset_) / top_code;
    } else {
      // Floats that are not negative are in the order of their bits.
      const float magnitude = __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(fabsf(value), 0))));
      const float peak = __shfl_sync(kAllLanes, value, __ffs(__ballot_sync(kAllLanes, fabsf(value) == magnitude)) - 1);
      scale_ = type_.bits == 8 ? magnitude / 127 : peak / static_cast<float>(-type_.zero);
    }
    const float level = (value - offset_) * (scale_ != 0 ? 1 / scale_ : 0);
    const auto zero = static_cast<float>(type_.zero);
    const auto code =
        static_cast<uint32_t>(fminf(type_.bits == 8 ? roundf(level) + zero : level + (zero + 0.5F), top_code));

    fields_ = (code & ((1U << type_.field_bits()) - 1)) << lane / 8 * type_.field_bits() % 16;
    fields_ |= shuffle_xor(fields_, 8);
    if (type_.field_bits() == 4) fields_ |= shuffle_xor(fields_, 16);
    if (type_.bits == 5)
      fifths_ = __reduce_or_sync(kAllLanes, (code >> 4 & 1) << (lane % 2 * 16 + lane / 8 * 4 + lane % 8 / 2));
  }

  // Into a slab whose heads have `size` elements.
  TEMPER_DEVICE_INLINE void store(std::byte* slab, int size, int position, int block) const {
    const int lane = lane_index();
    const int element = kBlockElements * block + lane;
    if (element >= size) return;
    const int bit = element / 8 * type_.field_bits();  // Counted through a position's half-words e, plane after plane.
    if (bit % 16 == 0) reinterpret_cast<uint16_t*>(slab + bit / 16 * kPlaneBytes)[8 * position + lane % 8] = fields_;
    if (type_.is_float() || lane != 0) return;
    const int index = block * kSlabPositions + position;
    reinterpret_cast<half*>(slab + type_.scales_at(size))[index] = to_half(scale_);
    if (type_.has_offset) reinterpret_cast<half*>(slab + type_.offsets_at(size))[index] = to_half(offset_);
    if (type_.bits == 5) reinterpret_cast<uint32_t*>(slab + type_.fifths_at(size))[index] = fifths_;
  }

 private:
  CacheType type_;
  uint32_t fields_;
  uint32_t fifths_ = 0;
  float scale_ = 0;
  float offset_ = 0;
};

constexpr int kStepKeys = 16;

// 16 positions by 64 elements, as tensor cores take them: pairs[h][j] is for positions 8h to 8h + 7 and elements 8j to
// 8j + 7. In keys a pair is two elements, and in values two positions.
struct SlabChunk {
  // Of keys: the positions by elements 16i to 16i + 15.
  TEMPER_DEVICE_INLINE FragmentA left_operand(int i) const {
    return {pairs[0][2 * i], pairs[1][2 * i], pairs[0][2 * i + 1], pairs[1][2 * i + 1]};
  }

  // Of values: elements 8i to 8i + 7, and the same 32 further on, by the positions.
  TEMPER_DEVICE_INLINE FragmentA transposed_operand(int i) const {
    return {pairs[0][i], pairs[0][4 + i], pairs[1][i], pairs[1][4 + i]};
  }

  uint32_t pairs[2][8];
};

// Cells past a sequence's end may hold NaN, which a weight of zero would not remove. These masks keep, of a lane's
// pairs of values, those among the first `live` of a chunk's positions.
struct LiveCells {
  TEMPER_DEVICE_INLINE explicit LiveCells(int live) {
#pragma unroll
    for (int h = 0; h < 2; ++h) masks[h] = __funnelshift_lc(~0U, 0, max(16 * (live - 8 * h - 2 * quad_lane()), 0));
  }

  uint32_t masks[2];
};

template <DType kDType>
class SlabReader {
 public:
  static constexpr TEMPER_DEVICE_INLINE CacheType type() { return cache_type(kDType); }
  static constexpr int kBlockPlanes = kBlockElements / cache_type(kDType).plane_elements();

  TEMPER_DEVICE_INLINE SlabReader(const std::byte* slab, int head_size) : slab_(slab), head_size_(head_size) {}

  // The 16 positions from `first`, out of shared memory.
  TEMPER_DEVICE_INLINE SlabChunk keys(int first, int chunk) const {
    return load_chunk<false>(first, chunk,
                             [&](int index, int) { return factors_of_one(index + quad_index(), quad_lane()); });
  }

  TEMPER_DEVICE_INLINE SlabChunk values(int first, int chunk, const LiveCells& live) const {
    SlabChunk loaded = load_chunk<true>(first, chunk, [&](int index, int h) {
      const Factors factors = factors_of_two(index + 2 * quad_lane(), quad_index());
      return Factors{as_halves(as_bits(factors.scale) & live.masks[h]),
                     as_halves(as_bits(factors.offset) & live.masks[h]), factors.fifths};
    });
    if constexpr (type().is_float()) {
#pragma unroll
      for (int i = 0; i < 16; ++i) loaded.pairs[i % 2][i / 2] &= live.masks[i % 2];
    }
    return loaded;
  }

  // One block of one position becomes the rows of four f16 planes in shared memory, the first of which is `rows`. That
  // takes two calls, with wait_for_copies() between them. The bytes wait in those rows, so they need no registers.
  TEMPER_DEVICE_INLINE void request_rows(uint4* rows, int position, int block) const {
#pragma unroll
    for (int i = 0; i < kBlockPlanes; ++i) {
      const int plane = min(block * kBlockPlanes + i, head_size_ / type().plane_elements() - 1);
      copy_16(rows + i * kSlabPositions, slab_ + plane * kPlaneBytes + 16 * position);
    }
    const auto copy_word = [&](int word, int offset_bytes) {
      asm volatile(
          "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(rows + 3 * kSlabPositions) + 4 * word),
          "l"(slab_ + (offset_bytes & ~3))
          : "memory");
    };
    const int index = block * kSlabPositions + position;
    if (!type().is_float()) copy_word(0, type().scales_at(head_size_) + 2 * index);
    if (type().has_offset) copy_word(1, type().offsets_at(head_size_) + 2 * index);
    if (type().bits == 5) copy_word(2, type().fifths_at(head_size_) + 4 * index);
  }

  static TEMPER_DEVICE_INLINE void decode_rows(uint4* rows, int position) {
    const uint4 factors = rows[3 * kSlabPositions];
    const auto own_half = [&](uint32_t two) {
      return as_halves(__byte_perm(two, 0, position % 2 == 0 ? 0x1010 : 0x3232));
    };
#pragma unroll
    for (int j = 3; j >= 0; --j) {  // Backwards, so that no row is written before it is read.
      const uint4 words = rows[j * kBlockPlanes / 4 * kSlabPositions];
      const auto pair = [&](uint32_t word, int i) {
        return decode(word, j, {own_half(factors.x), own_half(factors.y), factors.z >> i});
      };
      rows[j * kSlabPositions] = {pair(words.x, 0), pair(words.y, 1), pair(words.z, 2), pair(words.w, 3)};
    }
  }

 private:
  // What a pair needs beside its fields. Its fifth bits for field j are at bit 4j of each half.
  struct Factors {
    half2 scale;
    half2 offset;
    uint32_t fifths;
  };

  template <bool kTransposed, class FactorsAt>
  TEMPER_DEVICE_INLINE SlabChunk load_chunk(int first, int chunk, FactorsAt factors_at) const {
    const uint32_t own_row = shared_address(slab_) + lane_index() / 16 * kPlaneBytes + 16 * (first + lane_index() % 16);
    uint32_t raw[kBlockPlanes][4];  // [plane / 2][2 * (plane % 2) + h]
#pragma unroll
    for (int i = 0; i < kBlockPlanes; ++i)
      load_matrices<kTransposed>(raw[i], own_row + 2 * (chunk * kBlockPlanes + i) * kPlaneBytes);
    SlabChunk loaded;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int block = i / 2;
      const int h = i % 2;
      const Factors factors = factors_at((2 * chunk + block) * kSlabPositions + first + 8 * h, h);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int plane = (4 * block + j) * kBlockPlanes / 4;
        loaded.pairs[h][4 * block + j] = decode(raw[plane / 2][2 * (plane % 2) + h], j, factors);
      }
    }
    return loaded;
  }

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
