#include "metal-emu/guarded_memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "core/math.h"

namespace temper::emu {
namespace {

constexpr size_t kPageBytes = 4096;
constexpr size_t kGuardBytes = size_t{1} << 20;

void set_addressable([[maybe_unused]] const std::byte* start, [[maybe_unused]] size_t bytes,
                     [[maybe_unused]] bool addressable) {
#ifdef TEMPER_EMU_ASAN
  (addressable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(start, bytes);
#endif
}

}  // namespace

GuardedMemory::GuardedMemory(size_t capacity) : size_(round_up(capacity, kPageBytes)) {
  void* pages = mmap(nullptr, size_ + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  start_ = static_cast<std::byte*>(pages) + kGuardBytes;
  if (mprotect(start_, size_, PROT_READ | PROT_WRITE) != 0) {
    munmap(pages, size_ + 2 * kGuardBytes);
    throw std::bad_alloc();
  }
  std::fill_n(start_, size_ - round_up(capacity, 16), std::byte{0xFF});
}

GuardedMemory::~GuardedMemory() {
  set_addressable(start_, size_, true);
  munmap(start_ - kGuardBytes, size_ + 2 * kGuardBytes);
}

std::byte* GuardedMemory::tail(size_t bytes) {
  std::byte* first = start_ + size_ - round_up(bytes, 16);
  set_addressable(start_, first - start_, false);
  if (bytes > 0) set_addressable(start_ + size_ - 16, 16, false);
  set_addressable(first, bytes, true);
  return first;
}

}  // namespace temper::emu
