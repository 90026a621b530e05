// The operators on whatever DLPack or the buffer protocol exports. temper/ops.py makes results and finds streams.

#include "temper/ops.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace temper::python {
namespace {

using Code = nb::dlpack::dtype_code;

std::string name_of(nb::dlpack::dtype dtype) {
  const std::string bits = std::to_string(dtype.bits);
  switch (static_cast<Code>(dtype.code)) {
    case Code::Int:
      return "int" + bits;
    case Code::UInt:
      return "uint" + bits;
    case Code::Float:
      return "float" + bits;
    case Code::Complex:
      return "complex" + bits;
    case Code::Bool:
      return "bool";
    default:
      return "a float of " + bits + " bits";
  }
}

// Views of one call's arrays, which it keeps alive.
class Arrays {
 public:
  explicit Arrays(const char* op) : op_(op) {}

  ops::Tensor input(const char* name, nb::handle object) {
    nb::ndarray<nb::ro>& array = held_.at(count_++);
    if (!nb::try_cast(object, array, false)) refuse_type(name, nb::str(nb::getattr(object, "dtype")).c_str());
    if (array.ndim() > ops::Tensor::kMaxRank)
      refuse(name, "has " + std::to_string(array.ndim()) + " axes; the most is 6");
    return {array.data(), dtype_of(name, array.dtype()), std::span(array.shape_ptr(), array.ndim()),
            std::span(array.stride_ptr(), array.ndim())};
  }

  std::optional<ops::Tensor> optional_input(const char* name, nb::handle object) {
    return object.is_none() ? std::nullopt : std::optional(input(name, object));
  }

 private:
  temper_dtype dtype_of(const char* name, nb::dlpack::dtype dtype) const {
    const auto is = [&](Code code, int bits) { return static_cast<Code>(dtype.code) == code && dtype.bits == bits; };
    if (is(Code::Float, 32)) return TEMPER_F32;
    if (is(Code::Float, 16)) return TEMPER_F16;
    if (is(Code::Bfloat, 16)) return TEMPER_BF16;
    if (is(Code::Int, 32)) return TEMPER_I32;
    refuse_type(name, name_of(dtype));
  }

  [[noreturn]] void refuse_type(const char* name, const std::string& type) const {
    refuse(name, "has type " + type + "; the operators take float32, float16 and bfloat16, and give indices as int32");
  }

  [[noreturn]] void refuse(const char* name, const std::string& fault) const {
    throw Error(TEMPER_INVALID_ARGUMENT, (std::string(op_) + ": " + name + ' ' + fault).c_str());
  }

  const char* op_;
  std::array<nb::ndarray<nb::ro>, 5> held_;
  size_t count_ = 0;
};

void* stream_at(uintptr_t address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

void softmax(const ops::Device& device, nb::handle x, nb::handle mask, float scale, bool log, nb::handle out,
             uintptr_t stream) {
  Arrays arrays("softmax");
  const ops::Tensor tensors[] = {arrays.input("x", x), arrays.input("out", out)};
  const ops::SoftmaxOptions options{.scale = scale, .mask = arrays.optional_input("mask", mask), .log = log};
  const ReleasedGil released;
  device.softmax(tensors[0], tensors[1], options, stream_at(stream));
}

void reduce(const ops::Device& device, nb::handle x, temper_reduction reduction, const std::vector<int32_t>& axes,
            nb::handle out, uintptr_t stream) {
  Arrays arrays("reduce");
  const ops::Tensor tensors[] = {arrays.input("x", x), arrays.input("out", out)};
  const ReleasedGil released;
  device.reduce(tensors[0], reduction, axes, tensors[1], stream_at(stream));
}

void matmul(const ops::Device& device, nb::handle a, nb::handle b, nb::handle out, uintptr_t stream) {
  Arrays arrays("matmul");
  const ops::Tensor tensors[] = {arrays.input("a", a), arrays.input("b", b), arrays.input("out", out)};
  const ReleasedGil released;
  device.matmul(tensors[0], tensors[1], tensors[2], stream_at(stream));
}

void attention(const ops::Device& device, nb::handle q, nb::handle k, nb::handle v, nb::handle mask, bool causal,
               float scale, nb::handle out, uintptr_t stream) {
  Arrays arrays("attention");
  const ops::Tensor tensors[] = {arrays.input("q", q), arrays.input("k", k), arrays.input("v", v),
                                 arrays.input("out", out)};
  const ops::AttentionOptions options{.causal = causal, .scale = scale, .mask = arrays.optional_input("mask", mask)};
  const ReleasedGil released;
  device.attention(tensors[0], tensors[1], tensors[2], tensors[3], options, stream_at(stream));
}

void mla(const ops::Device& device, nb::handle q, nb::handle kv, nb::handle mask, bool causal, float scale,
         nb::handle out, uintptr_t stream) {
  Arrays arrays("mla");
  const ops::Tensor tensors[] = {arrays.input("q", q), arrays.input("kv", kv), arrays.input("out", out)};
  const ops::AttentionOptions options{.causal = causal, .scale = scale, .mask = arrays.optional_input("mask", mask)};
  const ReleasedGil released;
  device.mla(tensors[0], tensors[1], tensors[2], options, stream_at(stream));
}

void create_matrix(ops::QuantizedMatrix* matrix, const ops::Device& device, const std::string& format, int64_t outputs,
                   int64_t inputs, const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& blocks) {
  const std::span bytes(static_cast<const std::byte*>(blocks.data()), blocks.nbytes());
  const ReleasedGil released;
  new (matrix) ops::QuantizedMatrix(device, format, outputs, inputs, bytes);
}

void multiply(const ops::QuantizedMatrix& matrix, nb::handle x, nb::handle out, uintptr_t stream) {
  Arrays arrays("quantized_matmul");
  const ops::Tensor tensors[] = {arrays.input("x", x), arrays.input("out", out)};
  const ReleasedGil released;
  matrix.multiply(tensors[0], tensors[1], stream_at(stream));
}

}  // namespace

void bind_ops(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::class_<ops::Device>(module, "OpsDevice")
      .def(nb::init<const std::string&>(), nb::call_guard<ReleasedGil>())
      .def("softmax", softmax, any, optional, any, any, any, any)
      .def("reduce", reduce)
      .def("matmul", matmul)
      .def("attention", attention, any, any, any, optional, any, any, any, any)
      .def("mla", mla, any, any, optional, any, any, any, any);
  nb::class_<ops::QuantizedMatrix>(module, "OpsMatrix").def("__init__", create_matrix).def("multiply", multiply);
}

}  // namespace temper::python
