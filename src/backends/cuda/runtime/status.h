#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

namespace temper::cuda {

// Both throw an Error such as "CUDA failed to copy weights: out of memory".
void check(cudaError_t status, const char* action);
void check(CUresult status, const char* action);

void* driver_entry_point(const char* name);

// A driver function, found at run time so that the program starts on a machine with no driver.
#define TEMPER_CUDA_DRIVER(name) reinterpret_cast<decltype(&(name))>(::temper::cuda::driver_entry_point(#name))

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns a runtime handle: Owned<cudaStream_t, cudaStreamDestroy>.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

}  // namespace temper::cuda
