#pragma once

// Tensors of F32, F16 or BF16 in their own layout, read and written as floats. A run of elements must be aligned to
// its size, or to 16 bytes if it is longer.

#include <cuda_bf16.h>

#include <type_traits>

#include "backends/cuda/device/thread.cuh"
#include "core/dtype.h"

namespace temper::cuda {

// The elements in one 16-byte access.
template <class T>
constexpr int kVectorElements = 16 / sizeof(T);

template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Run {
  T elements[kCount];

  TEMPER_DEVICE_INLINE float operator[](int index) const { return static_cast<float>(elements[index]); }
};

template <class T, int kCount>
TEMPER_DEVICE_INLINE Run<T, kCount> load_run(const void* tensor, int64_t index) {
  // As words, or the compiler would move 16-bit elements one by one.
  using Words = std::conditional_t<kCount == 1, Run<T, 1>, Run<uint32_t, (kCount * sizeof(T) + 3) / 4>>;
  const Words words = *reinterpret_cast<const Words*>(static_cast<const T*>(tensor) + index);
  Run<T, kCount> run;
  memcpy(static_cast<void*>(&run), &words, sizeof run);
  return run;
}

template <class T, int kCount>
TEMPER_DEVICE_INLINE void load_floats(float* values, const void* tensor, int64_t index) {
  const Run<T, kCount> run = load_run<T, kCount>(tensor, index);
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = run[i];
}

template <class T>
TEMPER_DEVICE_INLINE uint32_t pack_pair(float low, float high) {
  uint32_t bits;
  if constexpr (std::is_same_v<T, half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

template <class T, int kCount>
TEMPER_DEVICE_INLINE void store_floats(void* tensor, int64_t index, const float* values) {
  T* target = static_cast<T*>(tensor) + index;
  if constexpr (kCount == 1) {
    *target = static_cast<T>(values[0]);
  } else {
    Run<uint32_t, kCount * sizeof(T) / 4> words;
#pragma unroll
    for (int i = 0; i < kCount * sizeof(T) / 4; ++i) {
      words.elements[i] = sizeof(T) == 4 ? __float_as_uint(values[i]) : pack_pair<T>(values[2 * i], values[2 * i + 1]);
    }
    *reinterpret_cast<decltype(words)*>(target) = words;
  }
}

// Calls `use` with a value of the float type that `dtype` names. In a kernel the branch is uniform.
#pragma nv_exec_check_disable
template <class Use>
__host__ __device__ __forceinline__ auto visit_float(DType dtype, Use use) {
  if (dtype == DType::F32) return use(float{});
  return dtype == DType::F16 ? use(half{}) : use(nv_bfloat16{});
}

template <int kCount>
TEMPER_DEVICE_INLINE void store_floats(DType dtype, void* tensor, int64_t index, const float* values) {
  visit_float(dtype, [&](auto type) { store_floats<decltype(type), kCount>(tensor, index, values); });
}

}  // namespace temper::cuda
