#include "backends/cuda/runtime/memory.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

class AllocatedBuffer final : public DeviceBuffer {
 public:
  AllocatedBuffer(std::shared_ptr<const Gpu> device, int64_t bytes) : DeviceBuffer(std::move(device), bytes) {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
    if (status == cudaErrorMemoryAllocation) throw_out_of_memory(bytes);
    check(status, "allocate memory");
    memory_.reset(memory);
    data_ = static_cast<std::byte*>(memory);
    zero(0, bytes);
  }

  void commit(int64_t /*bytes*/) override {}

 private:
  Owned<void*, cudaFree> memory_;
};

// Grows in place by mapping memory behind reserved addresses, so that captured graphs stay valid.
class ReservedBuffer final : public DeviceBuffer {
 public:
  ReservedBuffer(std::shared_ptr<const Gpu> device, int64_t bytes) : DeviceBuffer(std::move(device), bytes) {
    kind_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    kind_.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu().ordinal};
    check(TEMPER_CUDA_DRIVER(cuMemGetAllocationGranularity)(&granularity_, &kind_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          "find the page size");
    reserved_ = round_up<size_t>(std::max<int64_t>(bytes, 1), granularity_);
    check(TEMPER_CUDA_DRIVER(cuMemAddressReserve)(&base_, reserved_, 0, 0, 0), "reserve addresses");
    data_ = reinterpret_cast<std::byte*>(base_);  // NOLINT(performance-no-int-to-ptr): the driver's pointer type.
  }

  ~ReservedBuffer() override {
    cudaStreamSynchronize(gpu().stream());
    size_t offset = 0;
    for (const size_t end : mapped_ends_) {
      unmap_(base_ + offset, end - offset);
      offset = end;
    }
    free_addresses_(base_, reserved_);
  }

  void commit(int64_t bytes) override {
    const size_t mapped = mapped_ends_.empty() ? 0 : mapped_ends_.back();
    if (bytes <= static_cast<int64_t>(mapped)) return;
    TEMPER_ASSERT(bytes <= size());
    gpu().make_current();
    const size_t extra = round_up<size_t>(bytes, granularity_) - mapped;

    CUmemGenericAllocationHandle memory = 0;
    const CUresult created = TEMPER_CUDA_DRIVER(cuMemCreate)(&memory, extra, &kind_, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY) throw_out_of_memory(static_cast<int64_t>(extra));
    check(created, "allocate memory");
    const CUresult status = TEMPER_CUDA_DRIVER(cuMemMap)(base_ + mapped, extra, 0, memory, 0);
    TEMPER_CUDA_DRIVER(cuMemRelease)(memory);  // The mapping holds it from here.
    check(status, "map memory");
    mapped_ends_.push_back(mapped + extra);

    const CUmemAccessDesc access{.location = kind_.location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(TEMPER_CUDA_DRIVER(cuMemSetAccess)(base_ + mapped, extra, &access, 1), "map memory");
    zero(static_cast<int64_t>(mapped), static_cast<int64_t>(extra));
  }

 private:
  // Looked up early, since a destructor must not throw.
  decltype(&cuMemUnmap) unmap_ = TEMPER_CUDA_DRIVER(cuMemUnmap);
  decltype(&cuMemAddressFree) free_addresses_ = TEMPER_CUDA_DRIVER(cuMemAddressFree);
  CUmemAllocationProp kind_{};
  CUdeviceptr base_ = 0;
  size_t granularity_ = 0;
  size_t reserved_ = 0;
  std::vector<size_t> mapped_ends_;
};

}  // namespace

DeviceBuffer::DeviceBuffer(std::shared_ptr<const Gpu> gpu, int64_t bytes) : gpu_(std::move(gpu)), size_(bytes) {
  gpu_->make_current();
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::allocate(std::shared_ptr<const Gpu> gpu, int64_t bytes) {
  return std::make_shared<AllocatedBuffer>(std::move(gpu), bytes);
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::reserve(std::shared_ptr<const Gpu> gpu, int64_t bytes) {
  return std::make_shared<ReservedBuffer>(std::move(gpu), bytes);
}

void DeviceBuffer::write(int64_t offset, std::span<const std::byte> source) {
  TEMPER_ASSERT(offset >= 0 && offset + std::ssize(source) <= size_);
  gpu_->make_current();
  // From pageable memory, the driver has staged `source` by the time that this returns.
  check(cudaMemcpyAsync(data_ + offset, source.data(), source.size(), cudaMemcpyHostToDevice, gpu_->stream()),
        "copy to the device");
}

void DeviceBuffer::read(int64_t offset, std::span<std::byte> target) {
  TEMPER_ASSERT(offset >= 0 && offset + std::ssize(target) <= size_);
  gpu_->make_current();
  check(cudaMemcpyAsync(target.data(), data_ + offset, target.size(), cudaMemcpyDeviceToHost, gpu_->stream()),
        "read a step's results");
  gpu_->synchronize();
}

void DeviceBuffer::zero(int64_t offset, int64_t bytes) const {
  check(cudaMemsetAsync(data_ + offset, 0, bytes, gpu_->stream()), "clear memory");
}

void DeviceBuffer::throw_out_of_memory(int64_t bytes) const {
  cudaGetLastError();
  throw OutOfMemory(fmt::format("cuda:{} is out of memory: {} more is needed and {} is free", gpu_->ordinal,
                                format_bytes(bytes), format_bytes(gpu_->free_bytes())));
}

std::shared_ptr<DeviceBuffer> SharedArena::at_least(int64_t bytes) {
  std::shared_ptr<DeviceBuffer> block = current_.lock();
  if (!block || block->size() < bytes) {
    constexpr int64_t kAddresses = int64_t{1} << 36;
    current_ = block = DeviceBuffer::reserve(gpu_, std::max(bytes, kAddresses));
  }
  block->commit(bytes);
  return block;
}

}  // namespace temper::cuda
