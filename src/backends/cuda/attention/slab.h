#pragma once

// A slab is one KV head's keys, or values, in one page. It has the size that its type gives it, in an order from which
// ldmatrix and wgmma read keys and values alike without bank conflicts, so a slab goes to shared memory in one copy.
//
//   codes    planes of [64 positions][16 bytes]. The 16 bytes are eight half-words, and hold 8, 16 or 32 elements:
//            element 8j + e of them is the j-th field of half-word e.
//   scales   [block of 32 elements][position] f16, for block types
//   offsets  likewise, for Q4_1 and Q5_1
//   fifths   [block][position] words, for Q5_0 and Q5_1: element 8j + e's fifth bit is bit 16 (e % 2) + 4j + e / 2
//
// Codes are unsigned: the type's `zero` is added to them.

#include <cstddef>

#include "core/dtype.h"
#include "core/portable.h"

namespace temper::cuda {

constexpr int kSlabPositions = 64;
constexpr int kPlaneBytes = kSlabPositions * 16;
constexpr int kBlockElements = 32;
constexpr int kChunkElements = 2 * kBlockElements;

struct CacheType {
  int bits;
  int zero = 0;
  bool has_offset = false;

  TEMPER_INLINE constexpr bool is_float() const { return bits == 16; }
  TEMPER_INLINE constexpr int field_bits() const { return bits == 5 ? 4 : bits; }
  TEMPER_INLINE constexpr int plane_elements() const { return 128 / field_bits(); }

  // Byte offsets in a slab whose heads have `size` elements.
  TEMPER_INLINE constexpr int scales_at(int size) const { return size * field_bits() * (kPlaneBytes / 128); }
  TEMPER_INLINE constexpr int offsets_at(int size) const { return scales_at(size) + 4 * size; }
  TEMPER_INLINE constexpr int fifths_at(int size) const { return offsets_at(size) + (has_offset ? 4 * size : 0); }
  TEMPER_INLINE constexpr int slab_bytes(int size) const {
    return is_float() ? scales_at(size) : fifths_at(size) + (bits == 5 ? 8 * size : 0);
  }
};

// Zero bits for a type that the cache does not take.
TEMPER_INLINE constexpr CacheType cache_type(DType dtype) {
  switch (dtype) {
    case DType::F16:
    case DType::BF16:
      return {.bits = 16};
    case DType::Q8_0:
      return {.bits = 8, .zero = 128};
    case DType::Q5_1:
      return {.bits = 5, .has_offset = true};
    case DType::Q5_0:
      return {.bits = 5, .zero = 16};
    case DType::Q4_1:
      return {.bits = 4, .has_offset = true};
    case DType::Q4_0:
      return {.bits = 4, .zero = 8};
    default:
      return {.bits = 0};
  }
}

// The keys, or the values, of one layer: [page][KV head] slabs.
struct Slabs {
  std::byte* data;
  DType dtype;
  int head_size;
  int slab_bytes;
  int kv_heads;

  TEMPER_INLINE std::byte* at(int page, int kv_head) const {
    return data + (int64_t{page} * kv_heads + kv_head) * slab_bytes;
  }
};

}  // namespace temper::cuda
