#pragma once

#include <map>
#include <span>

#include "backends/cuda/kernel.h"

namespace temper::cuda {

// The part of a program's scratch memory that every run starts by filling with kBlank. Each place in it is written once
// in a run, so a reader can tell by a value whether it has been, and a writer need wait for no earlier reader.
class Posts {
 public:
  // Made of blocks that begin at these offsets.
  explicit Posts(std::byte* start = nullptr, std::span<const int64_t> offsets = {}, int64_t bytes = 0);
  std::byte* append(int64_t bytes);  // One more block.

  std::byte* start() const { return start_; }
  std::byte* end() const { return end_; }
  bool contains(const void* address) const { return address >= start_ && address < end_; }

  // Says that the block round `address`, if it is one of these, is written with device/post.cuh's post().
  void promise(const void* address, Patience patience = kEndlessPatience);
  // What a reader of `address` should have.
  Patience patience(const void* address) const;

 private:
  std::byte* start_;
  std::byte* end_;
  std::map<const void*, Patience, std::greater<>> blocks_;  // By their starts.
};

}  // namespace temper::cuda
