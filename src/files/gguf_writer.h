#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "core/shape.h"
#include "files/file_io.h"
#include "files/metadata.h"

namespace temper {

struct GgufTensorInfo {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;

  int64_t bytes() const { return size_bytes(dtype, shape.elements()); }
};

// Writes a GGUF file of version 3 from front to back, so that no more than a piece of a tensor need be in memory.
// Nothing appears at `path` before commit().
class GgufWriter {
 public:
  // Writes the header. Tensors are aligned as the metadata's "general.alignment" says.
  GgufWriter(const std::string& path, const Metadata& metadata, std::span<const GgufTensorInfo> tensors);

  // The tensors' bytes, in their order, in pieces of any size.
  void write(std::span<const std::byte> bytes);
  // Returns the size of the file.
  int64_t commit();

 private:
  void pad();

  int64_t alignment_;
  OutputFile file_;
  std::vector<int64_t> bytes_left_;  // Of each tensor not yet whole, the next one last.
};

}  // namespace temper
