#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace temper {

// Extents from the outermost to the innermost, as NumPy lists them (GGUF stores them the other way round).
class Shape {
 public:
  static constexpr int kMaxRank = 6;

  Shape() = default;
  Shape(std::initializer_list<int64_t> extents) : Shape(std::span(extents.begin(), extents.size())) {}
  // Throws for a negative extent, too high a rank, or more than 2^56 elements.
  explicit Shape(std::span<const int64_t> extents);

  int rank() const { return rank_; }
  std::span<const int64_t> extents() const { return {extents_.data(), static_cast<size_t>(rank_)}; }
  // A negative axis counts from the innermost.
  int64_t operator[](int axis) const;

  int64_t elements() const { return rows() * columns(); }
  // The shape seen as a matrix: the innermost extent, and the product of the others.
  int64_t columns() const { return rank_ == 0 ? 1 : extents_[rank_ - 1]; }
  int64_t rows() const;

  std::string str() const;  // "[32, 4096]"
  bool operator==(const Shape&) const = default;

 private:
  std::array<int64_t, kMaxRank> extents_{};
  int rank_ = 0;
};

}  // namespace temper
