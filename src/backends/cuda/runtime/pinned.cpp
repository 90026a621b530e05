#include "backends/cuda/runtime/pinned.h"

#include <algorithm>

namespace temper::cuda {

std::shared_ptr<std::byte> allocate_pinned(const Gpu& gpu, int64_t bytes) {
  gpu.make_current();
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped), "pin host memory");
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

const std::byte* Uploader::send(int64_t bytes, const std::function<void(std::byte*)>& fill) {
  gpu_->make_current();
  Slot& slot = slots_[sent_++ % slots_.size()];
  if (!slot.copied) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    slot.copied.reset(event);
  }
  check(cudaEventSynchronize(slot.copied.get()), "copy weights");
  const int64_t room = std::max(bytes, kSlabBytes);
  if (slot.bytes < bytes) {
    slot.memory = allocate_pinned(*gpu_, room);
    slot.bytes = room;
  }
  if (!landing_ || landing_->size() < bytes) landing_ = DeviceBuffer::allocate(gpu_, room);

  fill(slot.memory.get());
  check(cudaMemcpyAsync(landing_->data(), slot.memory.get(), bytes, cudaMemcpyHostToDevice, gpu_->stream()),
        "copy weights");
  check(cudaEventRecord(slot.copied.get(), gpu_->stream()), "record an event");
  return landing_->data();
}

}  // namespace temper::cuda
