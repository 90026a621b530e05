#pragma once

// What a back end offers to those who call one operator directly, on memory and a stream of their own.

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/backend.h"
#include "dispatch/copy_layout.h"
#include "ops/kv_cache.h"

namespace temper {

// One of a call's tensors as the caller holds it. Its address may differ in each run, but not whether it is aligned.
struct Argument {
  static constexpr int kAlignmentBytes = 16;

  int index = 0;  // Into the addresses of a run.
  DType dtype = DType::F32;
  Shape shape;
  std::array<int64_t, Shape::kMaxRank> strides{};  // In elements. Any may be zero or negative.
  bool is_aligned = false;
};

// A plan of one operator, and how the caller's tensors become its operands.
struct Call {
  // The kernels use the argument where it lies.
  struct Loan {
    int argument;
    std::shared_ptr<Buffer> placeholder;
  };

  // Between an argument and scratch, converting between float types.
  struct Copy {
    Argument argument;
    Value scratch;
    CopyLayout layout;
  };

  // Lays out keys and values of [sequences, kv_heads, positions, head size] in a cache of floats. Each sequence takes
  // the pages that follow those of the one before.
  struct Paging {
    Argument keys;
    Argument values;  // Not for a latent cache.
    KvCache cache;
  };

  Plan plan;
  std::vector<Loan> loans;
  std::vector<Copy> inputs;
  std::optional<Paging> paging;
  std::optional<Copy> output;
};

// It must not outlive its device. Destroying it waits for its runs.
class CompiledCall {
 public:
  virtual ~CompiledCall() = default;
  // Joins the stream that it was compiled for, and waits for nothing. A device without streams runs it to the end.
  virtual void run(std::span<std::byte* const> addresses) = 0;
};

// Use it from one thread at a time. It leaves that thread's current device as it finds it.
class DirectDevice {
 public:
  virtual ~DirectDevice() = default;

  virtual std::string_view family() const = 0;
  // Zero, unless it is the host.
  virtual int threads() const = 0;
  // Whether an operator of this name can work on loans.
  virtual bool borrows_for(std::string_view op) const = 0;
  // The type in which to page keys and values of this one.
  virtual DType cache_dtype(DType given) const = 0;

  // The same for two streams only if they are one. Throws Unsupported for a stream that cannot be used.
  virtual uint64_t identify(void* stream) = 0;
  // False where it can tell that this is not its memory.
  virtual bool may_own(const void* address) = 0;

  virtual std::shared_ptr<Buffer> placeholder(int64_t bytes) = 0;
  // Afterwards the device has its own copy of each weight. Calls for different streams share no scratch.
  virtual std::unique_ptr<CompiledCall> compile(Call call, Selector& selector, void* stream) = 0;
  // Frees its copies of weights that are gone.
  virtual void drop_unused_weights() = 0;
};

// A back end defines one of these at namespace scope. `open` takes N of "name:N", and the CPU's threads or zero.
struct DirectRegistration {
  using Open = std::function<std::unique_ptr<DirectDevice>(int ordinal, int threads)>;
  DirectRegistration(std::string_view name, Open open);
};

// `id` is "cpu" or "cuda[:N]", where N is CUDA's own number. Throws Unsupported if there is no such device.
std::unique_ptr<DirectDevice> open_direct_device(std::string_view id, int threads);

}  // namespace temper
