#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "backends/cuda/posts.h"
#include "backends/cuda/runtime/launch.h"
#include "backends/cuda/runtime/pinned.h"
#include "backends/cuda/storage.h"
#include "dispatch/registry.h"
#include "dispatch/segment.h"
#include "dispatch/weight_cache.h"

namespace temper::cuda {

class Chain;

// What the programs of one device share.
struct Resources {
  explicit Resources(const std::shared_ptr<const Gpu>& device)
      : gpu(device), scratch(gpu), workspace(gpu), counters(gpu), uploader(gpu) {}

  std::shared_ptr<const Gpu> gpu;
  SharedArena scratch;
  SharedArena workspace;
  SharedArena counters;
  Uploader uploader;
  std::shared_ptr<WeightCache<DeviceBuffer>> weights = std::make_shared<WeightCache<DeviceBuffer>>();
};

// The orders in which constants are kept on the device.
enum class WeightLayout { AsInFile, Tiles, InterleavedTiles, AdapterDown, Halves, LargestScale };

// A part of a program that is one graph.
struct Phase {
  std::function<void()> prelude;
  std::vector<std::function<void(const Gpu&)>> work;
};

// Turns one plan into a CUDA graph. Launchers ask it for addresses, and record their kernels in order.
class Builder {
 public:
  Builder(Resources& resources, const Plan& plan, const Segment* segment = nullptr);

  const Gpu& gpu() const { return *resources_.gpu; }
  const std::shared_ptr<const Gpu>& shared_gpu() const { return resources_.gpu; }
  Uploader& uploader() const { return resources_.uploader; }
  const Plan& plan() const { return plan_; }
  const StoragePlan& storage() const { return storage_; }

  // Where a value starts, or null if it is absent. A constant is uploaded as it lies in the file.
  template <class T = void>
  T* address(const Value& value) {
    return static_cast<T*>(untyped_address(value));
  }
  // For the operands that storage.cpp may hold as f16.
  Activations activations(const Value& value);
  // The value as f16 rows that start on 16 bytes and are zero-filled to a multiple of 8, converted first if need be.
  Activations half_activations(const Value& value);

  // A device copy of some constants, made by `pack` unless an earlier program has made it.
  const std::byte* packed(const std::vector<Weight>& sources, WeightLayout layout,
                          const std::function<std::shared_ptr<DeviceBuffer>()>& pack);

  // Where each run fetches this weight from, if the device does not keep it.
  HostDevice* lender_of(const Weight& weight) const {
    return segment_ != nullptr && segment_->borrowed.contains(weight.get()) ? segment_->lender : nullptr;
  }

  // Memory for the current operator alone.
  template <class T>
  T* workspace(int64_t count) {
    return reinterpret_cast<T*>(workspace_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
  // Likewise, but blank when a run starts, and used for nothing else.
  template <class T>
  T* new_posts(int64_t count) {
    return reinterpret_cast<T*>(new_post_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
  Posts& posts() { return posts_; }
  // Zeroed counters for Crew::is_last_to_arrive().
  unsigned* counters(int64_t count);

  // The kernel must follow the rules of Start::Early.
  template <class Params>
  void launch(Kernel<Params> kernel, const Grid& grid, const Params& params) {
    enqueue([kernel, grid, params](const Gpu& device) { cuda::launch(device, kernel, grid, params, Start::Early); });
    last_shared_bytes_ = grid.shared_bytes;
  }
  // Any other work for gpu.stream(). It is called once, under capture, and kept as long as the program.
  void enqueue(std::function<void(const Gpu&)> work);
  // Work for gpu.stream() that needs the host. The graph is broken here, and it is called in every run.
  void interrupt(std::function<void()> work);

  // The latest launch, if it is a chain that more jobs may join. Any other work ends it.
  Chain*& open_chain() { return open_chain_; }
  // Of the latest launch, which the next may want to start beside.
  int last_shared_bytes() const { return last_shared_bytes_; }

  void begin_operator() { workspace_used_ = 0; }
  std::unique_ptr<Program> finish() &&;

  // In place of finish(), for a direct call: puts what is recorded straight into the stream of `device`.
  void launch_on(const Gpu& device) const;
  // Forgets what is recorded, and keeps its memory.
  void restart();

 private:
  void* untyped_address(const Value& value);
  std::byte* workspace_bytes(int64_t bytes);
  std::byte* new_post_bytes(int64_t bytes);
  std::byte* keep(const std::shared_ptr<const DeviceBuffer>& buffer);

  Resources& resources_;
  const Plan& plan_;
  const Segment* segment_;
  StoragePlan storage_;
  std::set<std::shared_ptr<const void>> kept_;
  std::byte* scratch_ = nullptr;
  Posts posts_;
  int64_t workspace_used_ = 0;
  Chain* open_chain_ = nullptr;
  int last_shared_bytes_ = 0;
  std::vector<Phase> phases_{1};
};

using Kernels = Registry<Builder>;

}  // namespace temper::cuda
