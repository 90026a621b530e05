#include "backends/metal/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/math.h"

namespace temper::metal {
namespace {

// Smaller weights are copied: they may share their pages with the rest of the heap.
constexpr int64_t kMinViewedBytes = 256 << 10;

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

[[noreturn]] void throw_refused(int64_t bytes) {
  throw OutOfMemory(fmt::format("Metal could not allocate {}", format_bytes(bytes)));
}

}  // namespace

void Memory::require_room(int64_t bytes) const {
  const Device& device = gpu_->device;
  if (bytes > device.max_buffer_bytes) {
    throw OutOfMemory(fmt::format("a buffer of {} is needed, and {} allows at most {}", format_bytes(bytes),
                                  device.name, format_bytes(device.max_buffer_bytes)));
  }
  if (const int64_t room = device.free_bytes(); bytes - size_ > room) {
    throw OutOfMemory(fmt::format("{} more is needed, and {} has {} free of {}", format_bytes(bytes - size_),
                                  device.name, format_bytes(room), format_bytes(device.working_set_bytes)));
  }
}

void Memory::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 16);  // Metal has no empty buffers.
  require_room(bytes);
  const Api& api = gpu_->device.api;
  const Ref pool = api.autorelease_pool();
  Ref handle = api.own(api.new_buffer(gpu_->device.handle, bytes, kResourceStorageModeShared));
  if (!handle) throw_refused(bytes);
  adopt(std::move(handle), bytes);
}

bool Memory::wrap(const void* pages, int64_t bytes, std::shared_ptr<const void> owner) {
  require_room(bytes);
  const Api& api = gpu_->device.api;
  const Ref pool = api.autorelease_pool();
  Ref handle = api.own(api.new_buffer_no_copy(gpu_->device.handle, const_cast<void*>(pages), bytes,
                                              kResourceStorageModeShared, nullptr));
  if (!handle) return false;
  adopt(std::move(handle), bytes);
  owner_ = std::move(owner);
  return true;
}

void Memory::adopt(Ref handle, int64_t bytes) {
  clear();
  handle_ = std::move(handle);
  data_ = static_cast<std::byte*>(gpu_->device.api.contents(handle_));
  size_ = bytes;
  gpu_->queue.keep_resident(handle_);
}

// Running commands retain the buffer, but not pages that it only views.
void Memory::clear() {
  if (!handle_) return;
  gpu_->queue.drain();
  gpu_->queue.forget(handle_);
  handle_ = {};
}

// Metal wires the whole of a buffer that it uses. So reserved memory is plain address space, under a buffer that
// covers only the committed part and is replaced as that grows.
MetalBuffer::MetalBuffer(std::shared_ptr<Gpu> gpu, int64_t bytes, Backing backing)
    : gpu_(std::move(gpu)), size_(bytes), memory_(gpu_) {
  if (backing == Backing::Now || bytes <= page_bytes()) {
    memory_.allocate(bytes);
    return;
  }
  const auto length = static_cast<size_t>(round_up(bytes, page_bytes()));
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw_refused(bytes);
  reservation_.reset(pages, [length](void* start) { munmap(start, length); });
  commit(1);
}

void MetalBuffer::commit(int64_t bytes) {
  TEMPER_ASSERT(bytes <= size_);
  if (bytes <= memory_.size()) return;
  if (!memory_.wrap(reservation_.get(), round_up(bytes, page_bytes()), reservation_)) throw_refused(bytes);
}

std::byte* MetalBuffer::settled(int64_t offset, size_t bytes) {
  TEMPER_ASSERT(offset >= 0 && offset + static_cast<int64_t>(bytes) <= std::min(size_, memory_.size()));
  gpu_->queue.wait();
  return memory_.data() + offset;
}

void MetalBuffer::write(int64_t offset, std::span<const std::byte> source) {
  std::ranges::copy(source, settled(offset, source.size()));
}

void MetalBuffer::read(int64_t offset, std::span<std::byte> target) {
  std::copy_n(settled(offset, target.size()), target.size(), target.data());
}

// Each weight gets a buffer of its own, so a file may be larger than any one buffer.
WeightViews::View WeightViews::get(const std::vector<Weight>& weights) {
  std::vector<const HostTensor*> key;
  int64_t total_bytes = 0;
  for (const Weight& weight : weights) {
    key.push_back(weight.get());
    total_bytes += std::ssize(weight->bytes);
  }
  Entry& entry = entries_[key];
  if (auto memory = entry.memory.lock()) return {std::move(memory), entry.offset};

  const auto memory = std::make_shared<Memory>(gpu_);
  const std::byte* first = weights.front()->bytes.data();
  auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(first) % page_bytes());
  const bool viewed = weights.size() == 1 && total_bytes >= kMinViewedBytes && offset % 16 == 0 &&
                      memory->wrap(first - offset, round_up(offset + total_bytes, page_bytes()), weights.front());
  if (!viewed) {
    offset = 0;
    memory->allocate(total_bytes);
    std::byte* target = memory->data();
    for (const Weight& weight : weights) {
      target = std::ranges::copy(weight->bytes, target).out;
      weight->release_pages(weight->bytes);
    }
  }
  entry = {memory, offset};
  return {memory, offset};
}

}  // namespace temper::metal
