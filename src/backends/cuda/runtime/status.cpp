#include "backends/cuda/runtime/status.h"

#include "core/error.h"

namespace temper::cuda {
namespace {

[[noreturn]] void throw_failure(const char* action, const char* cause, bool out_of_memory) {
  const std::string message = fmt::format("CUDA failed to {}: {}", action, cause);
  if (out_of_memory) throw OutOfMemory(message);
  throw Error(message);
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears a failure that the device can recover from.
  throw_failure(action, cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

void check(CUresult status, const char* action) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = "unknown error";
  TEMPER_CUDA_DRIVER(cuGetErrorString)(status, &cause);
  throw_failure(action, cause, status == CUDA_ERROR_OUT_OF_MEMORY);
}

void* driver_entry_point(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), "look up a driver function");
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), "look up a driver function");
#endif
  require(function != nullptr, "the CUDA driver lacks {}; update it", name);
  return function;
}

}  // namespace temper::cuda
