#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "api/boundary.h"
#include "api/ops_calls.h"
#include "dispatch/tuned_selector.h"
#include "temper/ops.h"

namespace temper::api {

// An opened device, and the calls that have been compiled for it.
class OpsDevice {
 public:
  OpsDevice(std::string_view name, int threads);

  // Packs a matrix. Its bytes are not read afterwards.
  void admit(const Weight& matrix);
  // Takes the last reference to a matrix, and frees what the device holds for it.
  void dismiss(Weight matrix);

 private:
  friend class Invocation;

  struct Compiled {
    std::unique_ptr<CompiledCall> call;
    const HostTensor* matrix;  // Or null.
    uint64_t last_use;
  };

  std::unique_ptr<CompiledCall> compile(const Ways& ways, void* stream);
  void make_room();

  std::string name_;
  std::mutex mutex_;
  std::unique_ptr<DirectDevice> device_;
  TunedSelector selector_;
  std::unordered_map<std::string, Compiled> compiled_;
  uint64_t uses_ = 0;
  std::string key_;  // Of the call under way, and kept for its capacity.
};

// One call of an operator, during which it holds the device. Its key takes all that a Call depends on, which is
// everything but the addresses.
class Invocation {
 public:
  Invocation(OpsDevice& owner, std::string_view op, void* stream);

  const Argument& input(const char* name, const temper_tensor* tensor);
  const Argument* optional_input(const char* name, const temper_tensor* tensor) {
    return option(tensor != nullptr) ? &input(name, tensor) : nullptr;
  }

  template <class T>
  T option(T value) {
    owner_.key_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return value;
  }

  // `call` is made of this invocation's inputs and options.
  template <class OperatorCall>
  void run(const OperatorCall& call, const temper_tensor* out, const HostTensor* matrix = nullptr) {
    const Result result = output(out);
    option(static_cast<const void*>(matrix));
    auto found = owner_.compiled_.find(owner_.key_);
    if (found == owner_.compiled_.end()) {
      const Ways ways = checking_arguments([&] { return plan_call(*owner_.device_, call, result); });
      owner_.make_room();
      OpsDevice::Compiled compiled{.call = owner_.compile(ways, stream_), .matrix = matrix};
      found = owner_.compiled_.emplace(owner_.key_, std::move(compiled)).first;
    }
    found->second.last_use = ++owner_.uses_;
    found->second.call->run(addresses_);
  }

 private:
  static constexpr int kMaxArguments = 5;

  struct Extent {
    uintptr_t first;
    uintptr_t end;
  };

  Result output(const temper_tensor* tensor);

  OpsDevice& owner_;
  std::scoped_lock<std::mutex> lock_;
  std::string_view op_;
  void* stream_;
  int count_ = 0;
  std::array<Argument, kMaxArguments> arguments_;
  std::array<std::byte*, kMaxArguments> addresses_{};
  std::array<Extent, kMaxArguments> extents_{};
};

}  // namespace temper::api
