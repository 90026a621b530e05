#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/panels.h"
#include "backends/cpu/pool.h"
#include "dispatch/scratch.h"
#include "dispatch/segment.h"
#include "dispatch/weight_cache.h"

namespace temper::cpu {

// A weight's panels. They are made when the first product needs them, and from then on every reader uses them.
struct PackedWeight {
  mutable std::shared_ptr<std::byte> panels;
};

// What a back end's programs share.
struct Runtime {
  Runtime(const Kernels& table, int threads) : kernels(table), pool(threads) {}

  std::shared_ptr<const PackedWeight> packed(const Weight& weight) {
    return weights.get({weight}, 0, [] { return std::make_shared<PackedWeight>(); });
  }
  // The weight itself, or a copy if none may stay in the file.
  Weight in_file_order(const Weight& weight);

  const Kernels& kernels;
  HostDevice::Weights holding = HostDevice::Weights::Repacked;
  Pool pool;
  Arena scratch;     // The plans' own.
  Arena staging;     // Passed between the stages of one operator.
  Arena workspaces;  // One for each thread.
  int64_t workspace_bytes = 0;
  WeightHeap heap;
  WeightCache<PackedWeight> weights;
  WeightCache<HostTensor> copies;
};

// An address that may lie in an arena, and so is looked up during a run. Null for an absent operand.
template <class T>
struct Ref {
  const Arena* arena = nullptr;
  std::byte* fixed = nullptr;
  int64_t offset_bytes = 0;

  T* get() const { return reinterpret_cast<T*>((arena != nullptr ? arena->data() : fixed) + offset_bytes); }
  // Null stays null.
  T* at(int64_t index) const { return arena != nullptr || fixed != nullptr ? get() + index : nullptr; }
};

// A matrix of any format, which may have been packed.
struct Matrix {
  PanelLayout layout;
  Ref<const std::byte> rows;
  std::shared_ptr<const PackedWeight> packed;

  const std::byte* panels() const { return packed ? packed->panels.get() : nullptr; }
};

// Records a plan's operators as stages.
class Builder {
 public:
  // `workspace` is the running thread's own, aligned to 256 bytes, and holds anything.
  using Task = std::function<void(int64_t task, std::byte* workspace)>;

  Builder(Runtime& runtime, const Plan& plan);

  const Kernels& kernels() const { return runtime_.kernels; }

  template <class T>
  Ref<T> ref(const Value& value) {
    const Ref<std::byte> bytes = locate(value, alignof(T));
    return {bytes.arena, bytes.fixed, bytes.offset_bytes};
  }

  Matrix matrix(const Value& value) { return matrix(value, runtime_.holding == HostDevice::Weights::Resident); }
  // The same, packed now if it is a weight that can be.
  Matrix packed_matrix(const Value& value) { return matrix(value, runtime_.holding != HostDevice::Weights::InFile); }

  // Memory that lasts until the operator's last stage. An operator asks once.
  Ref<std::byte> staging(int64_t bytes);

  void add_stage(int64_t tasks, int64_t workspace_bytes, Task task);
  // For tasks that depend on the step's data: see Stage::begin.
  void add_stage(std::function<int64_t()> begin, int64_t workspace_bytes, Task task);
  // Calls `task` with each row.
  void add_row_stage(int64_t rows, int task_rows, int64_t workspace_bytes, Task task);

  // For the last stage, if its tasks stream weights. `weights` gives what the tasks from `first` up to `end` start
  // with. Threads fetch theirs whenever they wait, from the previous such stage on, so that memory is not left idle.
  void fetch_early(int64_t tasks, const std::function<std::span<const std::byte>(int64_t first, int64_t end)>& weights);

  std::unique_ptr<Program> finish();

 private:
  Matrix matrix(const Value& value, bool pack_now);
  Ref<std::byte> locate(const Value& value, size_t alignment);

  Runtime& runtime_;
  const Plan& plan_;
  ScratchLayout scratch_;
  int64_t staging_bytes_ = 0;
  int64_t workspace_bytes_ = 0;
  std::vector<Stage> stages_;
  std::optional<size_t> last_streaming_;  // Among the stages.
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace temper::cpu
