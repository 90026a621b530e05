#pragma once

#include "backends/cuda/runtime/status.h"

namespace temper::cuda {

// The calling thread has a current context, which to a framework is its current device. This puts that one back.
class ContextScope {
 public:
  // Makes `context` current until then, unless it is null.
  explicit ContextScope(CUcontext context = nullptr) : before_(current()) {
    if (context != nullptr && context != before_) setter()(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (current() != before_) setter()(before_);
  }

  // Only the first call in a process can throw.
  static CUcontext current() {
    static const auto get = (setter(), TEMPER_CUDA_DRIVER(cuCtxGetCurrent));
    CUcontext context = nullptr;
    get(&context);
    return context;
  }

 private:
  static decltype(&cuCtxSetCurrent) setter() {
    static const auto set = TEMPER_CUDA_DRIVER(cuCtxSetCurrent);
    return set;
  }

  CUcontext before_;
};

}  // namespace temper::cuda
