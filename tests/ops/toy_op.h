#pragma once

// Stand-ins for testing plans and dispatch apart from any real operator or device.

#include "ops/buffer.h"
#include "ops/op.h"

namespace temper {

struct ToyOp {
  static constexpr std::string_view kName = "toy";

  Value x;      // F32
  Value extra;  // Optional.
  Value out;

  void validate() const { Expect(kName, "x", x).dtype({DType::F32}).contiguous(); }
  Operands operands() const { return {.reads = {x, extra}, .writes = {out}}; }
  Cost cost() const { return {.bytes = static_cast<double>(x.bytes() + out.bytes())}; }
  Problem problem() const { return {.traits = "F32", .sizes = {{"rows", x.rows()}, {"width", x.columns()}}}; }
  void reference(ReferenceMemory&) const {}
  static DType out_dtype() { return DType::F32; }
  Shape out_shape() const { return x.shape; }
};

// Has a size and no contents.
class ToyBuffer final : public Buffer {
 public:
  explicit ToyBuffer(int64_t bytes) : bytes_(bytes) {}
  int64_t size() const override { return bytes_; }
  void write(int64_t, std::span<const std::byte>) override {}
  void read(int64_t, std::span<std::byte>) override {}
  void commit(int64_t) override {}

 private:
  int64_t bytes_;
};

// The message of the exception that `action` throws.
template <class Exception = Error, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace temper
