#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace temper {

// A whole file, mapped read-only.
class MappedFile : public std::enable_shared_from_this<MappedFile> {
 public:
  static std::shared_ptr<const MappedFile> open(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  // Drops the pages under a part of bytes() from the resident set. They are read again if they are touched.
  void release_pages(std::span<const std::byte> part) const;

  // The tensor at `offset`, which keeps the mapping alive. Throws if it does not lie inside the file.
  Weight weight(std::string name, DType dtype, const Shape& shape, uint64_t offset) const;
  // Tensors that shared their bytes would let a small file claim any amount of device memory.
  void require_disjoint(std::vector<Weight> tensors) const;

 private:
  explicit MappedFile(std::string path);

  std::string path_;
  std::span<const std::byte> bytes_;
};

}  // namespace temper
