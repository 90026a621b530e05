#include "temper/ops.h"

#include "api/ops_device.h"
#include "dispatch/devices.h"
#include "files/file_io.h"

struct temper_ops {
  std::shared_ptr<temper::api::OpsDevice> device;
};

struct temper_quantized_matrix {
  std::shared_ptr<temper::api::OpsDevice> device;
  temper::Weight weight;  // Without its bytes: it only names the device's copy.
};

namespace temper::api {
namespace {

static_assert(TEMPER_F32 == int(DType::F32) && TEMPER_F16 == int(DType::F16) && TEMPER_BF16 == int(DType::BF16) &&
              TEMPER_I32 == int(DType::I32));
static_assert(TEMPER_REDUCE_SUM == int(ReduceKind::Sum) && TEMPER_REDUCE_MEAN == int(ReduceKind::Mean) &&
              TEMPER_REDUCE_MIN == int(ReduceKind::Min) && TEMPER_REDUCE_MAX == int(ReduceKind::Max) &&
              TEMPER_REDUCE_ARGMIN == int(ReduceKind::ArgMin) && TEMPER_REDUCE_ARGMAX == int(ReduceKind::ArgMax));

constexpr int64_t kMaxMatrixSide = int64_t{1} << 26;

constexpr temper_ops_options kOpsDefaults{};
constexpr temper_softmax_options kSoftmaxDefaults{.scale = 1};
constexpr temper_attention_options kAttentionDefaults{};

OpsDevice& device_of(temper_ops* ops) { return *not_null(ops, "ops").device; }

DType matrix_format(const char* name) {
  const std::optional<DType> format = dtype_from_name(&not_null(name, "format"));
  if (format && *format != DType::I32) return *format;
  std::string names;
  for (const DTypeInfo& known : all_dtypes()) {
    if (known.dtype != DType::I32) names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
  }
  throw InvalidArgument(fmt::format("there is no format {}; a matrix takes {}", quote(name), names));
}

}  // namespace
}  // namespace temper::api

using namespace temper;
using namespace temper::api;

void temper_ops_options_init(temper_ops_options* options, size_t size) { init_options(options, size, kOpsDefaults); }

void temper_softmax_options_init(temper_softmax_options* options, size_t size) {
  init_options(options, size, kSoftmaxDefaults);
}

void temper_attention_options_init(temper_attention_options* options, size_t size) {
  init_options(options, size, kAttentionDefaults);
}

temper_status temper_ops_open(const char* device, const temper_ops_options* options, temper_ops** ops) {
  return guard([&] {
    cleared(ops, "ops");
    const int64_t threads = read_options(options, kOpsDefaults, "temper_ops_options").threads;
    require_range(threads, 0, kMaxThreads, "threads");
    *ops = new temper_ops{std::make_shared<OpsDevice>(&not_null(device, "device"), static_cast<int>(threads))};
  });
}

void temper_ops_close(temper_ops* ops) { delete ops; }

temper_status temper_ops_softmax(temper_ops* ops, const temper_tensor* x, const temper_softmax_options* options,
                                 const temper_tensor* out, void* stream) {
  return guard([&] {
    const temper_softmax_options given = read_options(options, kSoftmaxDefaults, "temper_softmax_options");
    Invocation call(device_of(ops), "softmax", stream);
    call.run(SoftmaxCall{.x = call.input("x", x),
                         .mask = call.optional_input("mask", given.mask),
                         .scale = call.option(given.scale),
                         .log = call.option(given.log != 0)},
             out);
  });
}

temper_status temper_ops_reduce(temper_ops* ops, const temper_tensor* x, temper_reduction reduction,
                                const int32_t* axes, size_t axis_count, const temper_tensor* out, void* stream) {
  return guard([&] {
    require_argument(reduction >= TEMPER_REDUCE_SUM && reduction <= TEMPER_REDUCE_ARGMAX,
                     "reduce: there is no reduction {}", reduction);
    require_argument(axis_count <= Shape::kMaxRank, "reduce: {} axes are listed; a tensor has at most {}", axis_count,
                     Shape::kMaxRank);
    Invocation call(device_of(ops), "reduce", stream);
    const std::span listed = array_of(axes, call.option(axis_count), "axes");
    for (const int32_t axis : listed) call.option(axis);
    call.run(ReduceCall{.x = call.input("x", x), .kind = call.option(ReduceKind{reduction}), .axes = listed}, out);
  });
}

temper_status temper_ops_matmul(temper_ops* ops, const temper_tensor* a, const temper_tensor* b,
                                const temper_tensor* out, void* stream) {
  return guard([&] {
    Invocation call(device_of(ops), "matmul", stream);
    call.run(MatmulCall{.a = call.input("a", a), .b = call.input("b", b)}, out);
  });
}

temper_status temper_quantized_matrix_create(temper_ops* ops, const char* format, int64_t outputs, int64_t inputs,
                                             const void* blocks, size_t bytes, temper_quantized_matrix** matrix) {
  return guard([&] {
    cleared(matrix, "matrix");
    const DTypeInfo& type = info(matrix_format(format));
    require_argument(std::min(outputs, inputs) > 0 && std::max(outputs, inputs) <= kMaxMatrixSide,
                     "a matrix is {} by {}; it must be from 1 to {} each way", outputs, inputs, kMaxMatrixSide);
    require_argument(inputs % type.block_elements == 0, "a {} matrix has {} inputs; they must be a multiple of {}",
                     type.name, inputs, type.block_elements);
    const auto needed = static_cast<size_t>(size_bytes(type.dtype, outputs * inputs));
    require_argument(bytes == needed, "a {} matrix of {} by {} takes {} bytes, not {}", type.name, outputs, inputs,
                     needed, bytes);
    const auto weight = std::make_shared<HostTensor>(
        HostTensor{.name = "matrix",
                   .dtype = type.dtype,
                   .shape = {outputs, inputs},
                   .bytes = array_of(static_cast<const std::byte*>(blocks), bytes, "blocks")});
    device_of(ops).admit(weight);
    weight->bytes = {};
    *matrix = new temper_quantized_matrix{ops->device, weight};
  });
}

void temper_quantized_matrix_free(temper_quantized_matrix* matrix) {
  if (matrix != nullptr) matrix->device->dismiss(std::move(matrix->weight));
  delete matrix;
}

temper_status temper_ops_quantized_matmul(const temper_tensor* x, const temper_quantized_matrix* matrix,
                                          const temper_tensor* out, void* stream) {
  return guard([&] {
    Invocation call(*not_null(matrix, "matrix").device, "quantized_matmul", stream);
    call.run(QuantizedMatmulCall{.x = call.input("x", x), .matrix = matrix->weight}, out, matrix->weight.get());
  });
}

temper_status temper_ops_attention(temper_ops* ops, const temper_tensor* q, const temper_tensor* k,
                                   const temper_tensor* v, const temper_attention_options* options,
                                   const temper_tensor* out, void* stream) {
  return guard([&] {
    const temper_attention_options given = read_options(options, kAttentionDefaults, "temper_attention_options");
    Invocation call(device_of(ops), "attention", stream);
    call.run(AttentionCall{.q = call.input("q", q),
                           .k = call.input("k", k),
                           .v = &call.input("v", v),
                           .mask = call.optional_input("mask", given.mask),
                           .scale = call.option(given.scale),
                           .causal = call.option(given.causal != 0)},
             out);
  });
}

temper_status temper_ops_mla(temper_ops* ops, const temper_tensor* q, const temper_tensor* kv,
                             const temper_attention_options* options, const temper_tensor* out, void* stream) {
  return guard([&] {
    const temper_attention_options given = read_options(options, kAttentionDefaults, "temper_attention_options");
    Invocation call(device_of(ops), "mla", stream);
    call.run(AttentionCall{.q = call.input("q", q),
                           .k = call.input("kv", kv),
                           .mask = call.optional_input("mask", given.mask),
                           .scale = call.option(given.scale),
                           .causal = call.option(given.causal != 0)},
             out);
  });
}
