#pragma once

// Marks a function that host code and CUDA kernels both call.
#ifdef __CUDACC__
#define TEMPER_INLINE __host__ __device__ __forceinline__
#else
#define TEMPER_INLINE inline
#endif
