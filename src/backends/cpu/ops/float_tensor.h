#pragma once

#include "backends/cpu/builder.h"
#include "backends/cpu/tensor_kernels.h"

namespace temper::cpu {

// An operand of any float type, addressed by element.
class FloatTensor {
 public:
  FloatTensor(Builder& builder, const Value& value)
      : bytes_(builder.ref<std::byte>(value)), dtype_(value.dtype), element_bytes_(size_bytes(value.dtype, 1)) {}

  DType dtype() const { return dtype_; }
  std::byte* at(int64_t index) const { return bytes_.at(index * element_bytes_); }
  FloatRun run(int64_t index) const { return {at(index), dtype_}; }

 private:
  Ref<std::byte> bytes_;
  DType dtype_;
  int64_t element_bytes_;
};

}  // namespace temper::cpu
