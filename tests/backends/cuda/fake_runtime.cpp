#include "backends/cuda/fake_runtime.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr size_t kPageBytes = 2 << 20;
constexpr size_t kMemoryBytes = size_t{24} << 30;

FakeCard card;
int64_t launches = 0;

CUdeviceptr new_addresses(size_t bytes) {
  static CUdeviceptr end = CUdeviceptr{1} << 48;  // Past the host's, which faults if it follows one.
  return std::exchange(end, end + round_up(bytes, kPageBytes));
}

template <class Handle>
cudaError_t make(Handle** handle) {
  *handle = reinterpret_cast<Handle*>(&card);
  return cudaSuccess;
}

bool is_within_limits(const cudaLaunchConfig_t& launch) {
  const auto needs_hopper = [](const cudaLaunchAttribute& attribute) {
    return attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization ||
           attribute.id == cudaLaunchAttributeClusterDimension;
  };
  const dim3 grid = launch.gridDim;
  return (card.capability >= 90 || std::ranges::none_of(std::span(launch.attrs, launch.numAttrs), needs_hopper)) &&
         std::min({grid.x, grid.y, grid.z, launch.blockDim.x}) > 0 && grid.x < 1U << 31 &&
         std::max(grid.y, grid.z) < 1U << 16 && launch.blockDim.x <= 1024 &&
         launch.dynamicSmemBytes <= static_cast<size_t>(card.shared_kilobytes) << 10;
}

CUresult reserve(CUdeviceptr* start, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *start = new_addresses(bytes);
  return CUDA_SUCCESS;
}

CUresult granularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

CUresult address_range(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  *start = address / kPageBytes * kPageBytes;
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

// For any driver function whose results are not read: in the C calling convention, a callee may ignore its arguments.
CUresult succeed() { return CUDA_SUCCESS; }

}  // namespace

void insert_fake_card(const FakeCard& inserted) {
  card = inserted;
  launches = 0;
}

int64_t fake_launches() { return launches; }

}  // namespace temper::cuda

using namespace temper::cuda;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::strncpy(properties->name, card.name, sizeof properties->name - 1);
  properties->major = card.capability / 10;
  properties->minor = card.capability % 10;
  properties->multiProcessorCount = card.multiprocessors;
  properties->totalGlobalMem = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int) {
  const std::pair<cudaDeviceAttr, int> known[] = {
      {cudaDevAttrComputeCapabilityMajor, card.capability / 10},
      {cudaDevAttrComputeCapabilityMinor, card.capability % 10},
      {cudaDevAttrMultiProcessorCount, card.multiprocessors},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.shared_kilobytes << 10},
      {cudaDevAttrClockRate, 1'700'000},
      {cudaDevAttrMemoryClockRate, 9'750'000},
      {cudaDevAttrGlobalMemoryBusWidth, 384}};
  const auto* found = std::ranges::find(known, name, &std::pair<cudaDeviceAttr, int>::first);
  if (found == std::end(known)) return cudaErrorInvalidValue;
  *value = found->second;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = card.capability == 90 ? 90 : 80;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void**) {
  if (kernel == nullptr || !is_within_limits(*launch)) return cudaErrorInvalidConfiguration;
  ++launches;
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorInvalidConfiguration ? "it is past the card's limits" : "the fake runtime cannot";
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = reinterpret_cast<void*>(new_addresses(bytes));  // NOLINT(performance-no-int-to-ptr)
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  *memory = std::malloc(bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void*, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
  if (kind == cudaMemcpyDeviceToHost) std::memset(target, 0, bytes);
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
#else
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long,
                                    cudaDriverEntryPointQueryResult*) {
#endif
  *function = reinterpret_cast<void*>(succeed);
  if (std::string_view(name) == "cuMemAddressReserve") *function = reinterpret_cast<void*>(reserve);
  if (std::string_view(name) == "cuMemGetAddressRange") *function = reinterpret_cast<void*>(address_range);
  if (std::string_view(name) == "cuMemGetAllocationGranularity") *function = reinterpret_cast<void*>(granularity);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return make(stream); }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return make(graph); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* graph, cudaGraph_t, unsigned long long) { return make(graph); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make(event); }

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }
cudaError_t cudaFree(void*) { return cudaSuccess; }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
