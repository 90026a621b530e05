#include "backends/cpu/builder.h"

#include <algorithm>
#include <chrono>

#include "core/math.h"

namespace temper::cpu {
namespace {

constexpr int64_t kPackTaskBytes = 1 << 20;
constexpr size_t kEarlyBytes = 256 << 10;  // Well within a second-level cache.

class StagedProgram final : public Program {
 public:
  StagedProgram(Pool& pool, std::vector<Stage> stages, std::vector<std::shared_ptr<const void>> kept)
      : pool_(pool), stages_(std::move(stages)), kept_(std::move(kept)) {}

  void run() override { pool_.run(stages_); }

  double timed_run() override {
    const auto start = std::chrono::steady_clock::now();
    run();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Pool& pool_;
  std::vector<Stage> stages_;
  std::vector<std::shared_ptr<const void>> kept_;
};

Weight copy_of(const HostTensor& weight) {
  return make_weight(weight.name, weight.dtype, weight.shape, {weight.bytes.begin(), weight.bytes.end()});
}

// The source's pages are given back piece by piece, so that even the largest tensor is never resident twice.
std::shared_ptr<std::byte> pack(Runtime& runtime, const HostTensor& weight, const PanelLayout& layout) {
  const int64_t lanes = runtime.kernels.lanes;
  const int64_t rows = weight.shape.rows();
  const int64_t task_rows = ceil_div(kPackTaskBytes, std::max<int64_t>(layout.panel_bytes(), 1)) * lanes;
  require_memory(std::ssize(weight.bytes));
  std::shared_ptr<std::byte> panels = runtime.heap.allocate(ceil_div(rows, lanes) * layout.panel_bytes());
  runtime.pool.run(ceil_div(rows, task_rows), [&](int64_t task, int) {
    const int64_t first = task * task_rows;
    const int64_t count = std::min(task_rows, rows - first);
    const auto source = weight.bytes.subspan(first * layout.row_bytes(), count * layout.row_bytes());
    layout.pack(source.data(), count, panels.get() + first / lanes * layout.panel_bytes());
    weight.release_pages(source);
  });
  weight.release_pages(weight.bytes);  // A fault maps the pages around it too, released or not.
  return panels;
}

}  // namespace

Weight Runtime::in_file_order(const Weight& weight) {
  if (holding != HostDevice::Weights::Resident) return weight;
  return copies.get({weight}, 0, [&] {
    require_memory(std::ssize(weight->bytes));
    Weight copy = copy_of(*weight);
    weight->release_pages(weight->bytes);
    return copy;
  });
}

Builder::Builder(Runtime& runtime, const Plan& plan)
    : runtime_(runtime), plan_(plan), scratch_(lay_out_scratch(scratch_lifetimes(plan))) {}

Ref<std::byte> Builder::locate(const Value& value, size_t alignment) {
  if (!value) return {};
  const PlanTensor& tensor = plan_.tensor(value);
  const int64_t offset = size_bytes(value.dtype, value.offset);
  if (tensor.storage == Storage::Scratch) {
    return {.arena = &runtime_.scratch, .offset_bytes = scratch_.offsets[value.tensor] + offset};
  }
  if (tensor.storage == Storage::Bound) {
    kept_.push_back(tensor.buffer);
    if (const auto* borrowed = dynamic_cast<const BorrowedBuffer*>(tensor.buffer.get())) {
      return {.arena = &borrowed->memory, .offset_bytes = tensor.offset_bytes + offset};
    }
    const auto* buffer = dynamic_cast<const HostBuffer*>(tensor.buffer.get());
    require(buffer != nullptr, "cpu: a plan uses another device's memory");
    return {.fixed = buffer->data(), .offset_bytes = tensor.offset_bytes + offset};
  }
  Weight weight = runtime_.in_file_order(tensor.weight);
  if (reinterpret_cast<uintptr_t>(weight->bytes.data()) % alignment != 0) weight = copy_of(*weight);
  kept_.push_back(weight);
  return {.fixed = const_cast<std::byte*>(weight->bytes.data()), .offset_bytes = offset};
}

Matrix Builder::matrix(const Value& value, bool pack_now) {
  Matrix result{PanelLayout(value.dtype, value.columns(), kernels().lanes)};
  const PlanTensor& tensor = plan_.tensor(value);
  const bool is_whole_weight = tensor.storage == Storage::Constant && value.columns() == tensor.shape.columns() &&
                               value.rows() == tensor.shape.rows();
  if (is_whole_weight && result.layout.decoded_weights() == 0) {
    result.packed = runtime_.packed(tensor.weight);
    if (pack_now && !result.packed->panels) result.packed->panels = pack(runtime_, *tensor.weight, result.layout);
  }
  if (result.panels() == nullptr) result.rows = ref<const std::byte>(value);
  kept_.push_back(tensor.weight);
  return result;
}

Ref<std::byte> Builder::staging(int64_t bytes) {
  staging_bytes_ = std::max(staging_bytes_, bytes);
  return {.arena = &runtime_.staging};
}

void Builder::add_stage(int64_t tasks, int64_t workspace_bytes, Task task) {
  add_stage([tasks] { return tasks; }, workspace_bytes, std::move(task));
}

void Builder::add_stage(std::function<int64_t()> begin, int64_t workspace_bytes, Task task) {
  workspace_bytes_ = std::max(workspace_bytes_, round_up(workspace_bytes, 4096));
  stages_.push_back({std::move(begin), [&runtime = runtime_, task = std::move(task)](int64_t index, int thread) {
                       task(index, runtime.workspaces.data() + thread * runtime.workspace_bytes);
                     }});
}

void Builder::add_row_stage(int64_t rows, int task_rows, int64_t workspace_bytes, Task task) {
  add_stage(ceil_div(rows, task_rows), workspace_bytes,
            [=, task = std::move(task)](int64_t index, std::byte* workspace) {
              for (int64_t row = index * task_rows; row < std::min(rows, (index + 1) * task_rows); ++row)
                task(row, workspace);
            });
}

void Builder::fetch_early(int64_t tasks, const std::function<std::span<const std::byte>(int64_t, int64_t)>& weights) {
  const Pool& pool = runtime_.pool;
  for (int thread = 0; last_streaming_ && thread < pool.threads(); ++thread) {
    const auto own = weights(pool.first_task(tasks, thread), pool.first_task(tasks, thread + 1));
    stages_[*last_streaming_].wanted_later.push_back(own.first(std::min(own.size(), kEarlyBytes)));
  }
  last_streaming_ = stages_.size() - 1;
}

std::unique_ptr<Program> Builder::finish() {
  runtime_.scratch.grow_to(scratch_.bytes);
  runtime_.staging.grow_to(staging_bytes_);
  runtime_.workspaces.grow_to(workspace_bytes_ * runtime_.pool.threads());
  runtime_.workspace_bytes = std::max(runtime_.workspace_bytes, workspace_bytes_);
  return std::make_unique<StagedProgram>(runtime_.pool, std::move(stages_), std::move(kept_));
}

}  // namespace temper::cpu
