#include "backends/cuda/posts.h"

#include <utility>

namespace temper::cuda {

Posts::Posts(std::byte* start, std::span<const int64_t> offsets, int64_t bytes) : start_(start), end_(start + bytes) {
  for (const int64_t offset : offsets) blocks_[start + offset] = 0;
}

std::byte* Posts::append(int64_t bytes) {
  blocks_[end_] = 0;
  return std::exchange(end_, end_ + bytes);
}

void Posts::promise(const void* address, Patience patience) {
  if (contains(address)) blocks_.lower_bound(address)->second = patience;
}

Patience Posts::patience(const void* address) const {
  return contains(address) ? blocks_.lower_bound(address)->second : 0;
}

}  // namespace temper::cuda
