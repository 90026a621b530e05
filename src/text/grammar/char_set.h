#pragma once

#include <initializer_list>
#include <span>
#include <vector>

namespace temper::grammar {

// A set of Unicode characters. It never holds a surrogate.
class CharSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  CharSet() = default;
  explicit CharSet(std::vector<Range> ranges);  // In any order.
  CharSet(std::initializer_list<Range> ranges) : CharSet(std::vector(ranges)) {}
  static CharSet of(char32_t code) { return {{code, code}}; }
  static CharSet all() { return CharSet().complement(); }

  CharSet complement() const;
  CharSet without(const CharSet& other) const;
  bool contains(char32_t code) const;
  std::span<const Range> ranges() const { return ranges_; }  // In order, and never touching.

 private:
  void normalize();

  std::vector<Range> ranges_;
};

}  // namespace temper::grammar
