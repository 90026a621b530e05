#include "backends/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "backends/cpu/host.h"
#include "core/error.h"
#include "core/log.h"
#include "core/math.h"

namespace temper::cpu {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
constexpr int64_t kSlabBytes = 64 << 20;
constexpr int64_t kUncheckedBytes = 1 << 20;  // Asking the system costs more than touching this much.

}  // namespace

void require_memory(int64_t bytes) {
  if (bytes < kUncheckedBytes) return;
  if (const int64_t available = available_memory_bytes(); bytes > available) {
    throw OutOfMemory(
        fmt::format("out of memory: {} more is needed, and {} is free", format_bytes(bytes), format_bytes(available)));
  }
}

Mapping::Mapping(int64_t bytes, Pages pages) : size_(bytes) {
  TEMPER_ASSERT(bytes >= 0);
  const bool huge = pages == Pages::Huge && bytes >= kHugePageBytes;
  mapped_bytes_ = std::max<size_t>(bytes, 1) + (huge ? kHugePageBytes : 0);
  start_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start_ == MAP_FAILED) throw OutOfMemory(fmt::format("out of memory: cannot map {}", format_bytes(bytes)));
  data_ = static_cast<std::byte*>(start_);
  if (!huge) return;
  data_ += -reinterpret_cast<uintptr_t>(start_) % kHugePageBytes;
#ifdef MADV_HUGEPAGE
  madvise(data_, bytes, MADV_HUGEPAGE);
#endif
}

Mapping::~Mapping() { munmap(start_, mapped_bytes_); }

void HostBuffer::write(int64_t offset, std::span<const std::byte> source) {
  TEMPER_ASSERT(offset >= 0 && offset + std::ssize(source) <= size());
  std::ranges::copy(source, data() + offset);
}

void HostBuffer::read(int64_t offset, std::span<std::byte> target) {
  TEMPER_ASSERT(offset >= 0 && offset + std::ssize(target) <= size());
  std::copy_n(data() + offset, target.size(), target.begin());
}

void HostBuffer::commit(int64_t bytes) {
  TEMPER_ASSERT(bytes <= size());
  require_memory(bytes - committed_);
  committed_ = std::max(committed_, bytes);
}

void Arena::grow_to(int64_t bytes) {
  const int64_t held = mapping_ ? mapping_->size() : 0;
  if (bytes <= held) return;
  require_memory(bytes - held);
  mapping_ = std::make_unique<Mapping>(bytes, Mapping::Pages::Huge);
  data_ = mapping_->data();
}

void BorrowedBuffer::write(int64_t offset, std::span<const std::byte> source) {
  std::ranges::copy(source, memory.data() + offset);
}

void BorrowedBuffer::read(int64_t offset, std::span<std::byte> target) {
  std::copy_n(memory.data() + offset, target.size(), target.begin());
}

std::shared_ptr<std::byte> WeightHeap::allocate(int64_t bytes) {
  std::shared_ptr<Mapping> slab = slab_.lock();
  if (!slab || used_ + bytes > slab->size()) {
    // A slab is a whole number of tensors of this size, so that few addresses go unused.
    const int64_t each = round_up(std::max<int64_t>(bytes, 1), 256);
    slab = std::make_shared<Mapping>(round_up(kSlabBytes, each), Mapping::Pages::Huge);
    slab_ = slab;
    used_ = 0;
  }
  std::byte* start = slab->data() + used_;
  used_ += round_up(bytes, 256);
  return {slab, start};
}

}  // namespace temper::cpu
