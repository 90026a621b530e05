#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace temper {

// A string that remembers which of its bytes came from a message rather than from the chat template.
class Text {
 public:
  struct Range {
    size_t begin;
    size_t end;
  };

  Text() = default;
  explicit Text(std::string bytes, bool untrusted = false);

  const std::string& str() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  std::span<const Range> untrusted() const { return untrusted_; }  // In order, and never touching.
  bool any_untrusted(size_t begin, size_t end) const;

  void append(std::string_view bytes, bool untrusted = false);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);

 private:
  void mark(size_t begin, size_t end);

  std::string bytes_;
  std::vector<Range> untrusted_;
};

}  // namespace temper
