// The operators in C++. temper/ops.h describes each; here a failure throws temper::Error.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "temper/error.hpp"
#include "temper/ops.h"

namespace temper::inline v1::ops {

// A view of the caller's memory, with its own copy of the shape and strides.
class Tensor {
 public:
  static constexpr size_t kMaxRank = 6;

  // Strides count elements. With none, the order is row-major.
  Tensor(const void* data, temper_dtype dtype, std::span<const int64_t> shape, std::span<const int64_t> strides = {})
      : data_(const_cast<void*>(data)), dtype_(dtype), rank_(shape.size()), has_strides_(!strides.empty()) {
    if (rank_ > kMaxRank || (has_strides_ && strides.size() != rank_)) {
      throw Error(TEMPER_INVALID_ARGUMENT, "a tensor has at most 6 axes, and a stride for each or for none");
    }
    std::copy(shape.begin(), shape.end(), shape_.begin());
    std::copy(strides.begin(), strides.end(), strides_.begin());
  }
  Tensor(const void* data, temper_dtype dtype, std::initializer_list<int64_t> shape,
         std::initializer_list<int64_t> strides = {})
      : Tensor(data, dtype, std::span(shape.begin(), shape.size()), std::span(strides.begin(), strides.size())) {}

  // Valid while this is.
  temper_tensor view() const {
    return {data_, dtype_, static_cast<int32_t>(rank_), shape_.data(), has_strides_ ? strides_.data() : nullptr};
  }

 private:
  void* data_;
  temper_dtype dtype_;
  size_t rank_;
  bool has_strides_;
  std::array<int64_t, kMaxRank> shape_{};
  std::array<int64_t, kMaxRank> strides_{};
};

struct DeviceOptions {
  int threads = 0;
};

struct SoftmaxOptions {
  float scale = 1;
  std::optional<Tensor> mask = std::nullopt;
  bool log = false;
};

struct AttentionOptions {
  bool causal = false;
  float scale = 0;
  std::optional<Tensor> mask = std::nullopt;
};

// Copies share one opened device.
class Device {
 public:
  explicit Device(const std::string& name, const DeviceOptions& options = {}) {
    const temper_ops_options given{sizeof given, options.threads};
    temper_ops* opened = nullptr;
    check(temper_ops_open(error_detail::c_string(name), &given, &opened));
    handle_.reset(opened, temper_ops_close);
  }

  void softmax(const Tensor& x, const Tensor& out, const SoftmaxOptions& options = {}, void* stream = nullptr) const {
    const temper_tensor views[] = {x.view(), out.view()};
    const temper_tensor mask = options.mask ? options.mask->view() : temper_tensor{};
    const temper_softmax_options given{sizeof given, options.mask ? &mask : nullptr, options.scale, options.log};
    check(temper_ops_softmax(handle(), &views[0], &given, &views[1], stream));
  }

  void reduce(const Tensor& x, temper_reduction reduction, std::span<const int32_t> axes, const Tensor& out,
              void* stream = nullptr) const {
    const temper_tensor views[] = {x.view(), out.view()};
    check(temper_ops_reduce(handle(), &views[0], reduction, axes.data(), axes.size(), &views[1], stream));
  }

  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, void* stream = nullptr) const {
    const temper_tensor views[] = {a.view(), b.view(), out.view()};
    check(temper_ops_matmul(handle(), &views[0], &views[1], &views[2], stream));
  }

  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& out,
                 const AttentionOptions& options = {}, void* stream = nullptr) const {
    const temper_tensor views[] = {q.view(), k.view(), v.view(), out.view()};
    const temper_tensor mask = options.mask ? options.mask->view() : temper_tensor{};
    const temper_attention_options given{sizeof given, options.mask ? &mask : nullptr, options.scale, options.causal};
    check(temper_ops_attention(handle(), &views[0], &views[1], &views[2], &given, &views[3], stream));
  }

  void mla(const Tensor& q, const Tensor& kv, const Tensor& out, const AttentionOptions& options,
           void* stream = nullptr) const {
    const temper_tensor views[] = {q.view(), kv.view(), out.view()};
    const temper_tensor mask = options.mask ? options.mask->view() : temper_tensor{};
    const temper_attention_options given{sizeof given, options.mask ? &mask : nullptr, options.scale, options.causal};
    check(temper_ops_mla(handle(), &views[0], &views[1], &given, &views[2], stream));
  }

  temper_ops* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<temper_ops> handle_;
};

// Copies share one matrix.
class QuantizedMatrix {
 public:
  QuantizedMatrix(const Device& device, const std::string& format, int64_t outputs, int64_t inputs,
                  std::span<const std::byte> blocks) {
    temper_quantized_matrix* made = nullptr;
    check(temper_quantized_matrix_create(device.handle(), error_detail::c_string(format), outputs, inputs,
                                         blocks.data(), blocks.size(), &made));
    handle_.reset(made, temper_quantized_matrix_free);
  }

  // out = x times the transpose of this.
  void multiply(const Tensor& x, const Tensor& out, void* stream = nullptr) const {
    const temper_tensor views[] = {x.view(), out.view()};
    check(temper_ops_quantized_matmul(&views[0], handle(), &views[1], stream));
  }

  temper_quantized_matrix* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<temper_quantized_matrix> handle_;
};

}  // namespace temper::inline v1::ops
