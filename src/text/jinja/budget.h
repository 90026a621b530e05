#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace temper::jinja {

constexpr size_t kMaxSourceBytes = 1'000'000;
constexpr size_t kMaxStringBytes = 64'000'000;  // The output is a string too.
constexpr size_t kMaxLiveBytes = 512'000'000;
constexpr int64_t kMaxSteps = 30'000'000;
constexpr int kMaxValueDepth = 128;
constexpr int kMaxSyntaxDepth = 64;  // Of brackets and blocks.
constexpr int kMaxCallDepth = 512;   // Of expressions and statements in progress, through macros.

// A template comes with a model file, and is a program. While a Budget exists, whatever its thread does with values is
// counted against it, so that no operation can be left out by mistake. It must outlive those values.
class Budget {
 public:
  explicit Budget(int64_t steps = kMaxSteps);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend void spend(size_t steps);
  friend class Lease;

  Budget* outer_;
  int64_t max_steps_;
  int64_t steps_ = 0;
  size_t live_bytes_ = 0;
};

// A step is about the time of evaluating one name.
void spend(size_t steps = 1);
inline void spend_scanning(size_t bytes) { spend(1 + bytes / 8); }
inline void spend_copying(size_t bytes) { spend(1 + bytes / 256); }

// Memory that a value holds.
class Lease {
 public:
  Lease();
  Lease(Lease&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  Lease& operator=(Lease&&) = delete;
  ~Lease();

  void grow(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

// Counts a level of recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit);
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace temper::jinja
