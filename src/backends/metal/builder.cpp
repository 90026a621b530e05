#include "backends/metal/builder.h"

#include <algorithm>

namespace temper::metal {
namespace {

class CommandList final : public Program {
 public:
  CommandList(Queue& queue, std::vector<Command> commands, std::vector<std::shared_ptr<const void>> kept)
      : queue_(queue), commands_(std::move(commands)), kept_(std::move(kept)) {}

  void run() override { queue_.submit(commands_); }

  double timed_run() override {
    queue_.wait();
    run();
    return queue_.wait();
  }

 private:
  Queue& queue_;
  std::vector<Command> commands_;
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace

Builder::Builder(std::shared_ptr<Gpu> gpu, WeightViews& weights, Memory& scratch, const Plan& plan)
    : gpu_(std::move(gpu)), weights_(weights), scratch_(scratch), plan_(plan), blocks_(scratch_lifetimes(plan)) {}

void Builder::begin_op() { steps_.emplace_back(); }

Temporary Builder::temporary(int64_t bytes) {
  const int op = static_cast<int>(steps_.size()) - 1;
  blocks_.push_back({.bytes = bytes, .first_op = op, .last_op = op});
  return steps_.back().temporaries.emplace_back(Temporary{static_cast<int>(blocks_.size()) - 1});
}

void Builder::record(const Kernel& kernel, Grid grid, std::span<const std::byte> arguments,
                     std::vector<Operand> operands) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  Command command{
      .pipeline = gpu_->pipelines.get(kernel),
      .threadgroups = {static_cast<UInteger>(grid.x), static_cast<UInteger>(grid.y), static_cast<UInteger>(grid.z)},
      .threads = kernel.threads,
      .threadgroup_bytes = kernel.threadgroup_bytes,
      .arguments = {arguments.begin(), arguments.end()},
      .after_barrier = std::exchange(barrier_wanted_, false)};
  steps_.back().dispatches.push_back({std::move(command), std::move(operands)});
}

Binding Builder::view(const Slabs& slabs) {
  std::vector<Weight> sources;
  for (const Value& slab : slabs) {
    TEMPER_ASSERT(plan_.tensor(slab).storage == Storage::Constant);
    sources.push_back(plan_.tensor(slab).weight);
  }
  const WeightViews::View view = weights_.get(sources);
  kept_.insert(kept_.end(), sources.begin(), sources.end());
  kept_.push_back(view.memory);
  return {view.memory.get(), view.offset};
}

// From the operand's first byte to the end of its tensor.
Builder::Extent Builder::locate(const Operand& operand) {
  const Extent absent{&scratch_, 0, 0};
  if (const auto* temporary = std::get_if<Temporary>(&operand)) {
    if (temporary->block < 0) return absent;
    const int64_t start = layout_.offsets[temporary->block];
    return {&scratch_, start, start + blocks_[temporary->block].bytes};
  }
  if (const auto* slabs = std::get_if<Slabs>(&operand)) {
    const Binding start = view(*slabs);
    return {start.memory, start.offset, start.memory->size()};
  }
  const auto& value = std::get<Value>(operand);
  if (!value || value.shape.elements() == 0) return absent;

  const PlanTensor& tensor = plan_.tensor(value);
  Binding start{&scratch_, layout_.offsets[value.tensor]};
  if (tensor.storage == Storage::Constant) {
    start = view({value});
  } else if (tensor.storage == Storage::Bound) {
    const auto* buffer = dynamic_cast<const MetalBuffer*>(tensor.buffer.get());
    TEMPER_ASSERT(buffer != nullptr);
    start = {&buffer->memory(), tensor.offset_bytes};
    kept_.push_back(tensor.buffer);
  }
  return {start.memory, start.offset + size_bytes(value.dtype, value.offset),
          start.offset + size_bytes(tensor.dtype, tensor.shape.elements())};
}

// Compares bytes, not tensors: two scratch tensors may share memory.
void Builder::place_barriers() {
  const auto meet = [](const std::vector<Extent>& some, const std::vector<Extent>& others) {
    return std::ranges::any_of(some, [&](const Extent& a) {
      return std::ranges::any_of(
          others, [&](const Extent& b) { return a.memory == b.memory && a.begin < b.end && b.begin < a.end; });
    });
  };
  std::vector<Extent> open_reads;  // Of the operators that may still be running.
  std::vector<Extent> open_writes;
  for (size_t index = 0; index < steps_.size(); ++index) {
    Step& step = steps_[index];
    if (step.dispatches.empty()) continue;
    const Operands operands = plan_.ops()[index].operands();
    std::vector<Extent> reads;
    std::vector<Extent> writes;
    for (const Value& value : operands.reads) {
      if (value && plan_.tensor(value).storage != Storage::Constant) reads.push_back(locate(value));
    }
    writes.reserve(operands.writes.size() + step.temporaries.size());
    for (const Value& value : operands.writes) writes.push_back(locate(value));
    for (const Temporary& temporary : step.temporaries) writes.push_back(locate(temporary));

    if (meet(reads, open_writes) || meet(writes, open_writes) || meet(writes, open_reads)) {
      step.dispatches.front().command.after_barrier = true;
      open_reads.clear();
      open_writes.clear();
    }
    open_reads.insert(open_reads.end(), reads.begin(), reads.end());
    open_writes.insert(open_writes.end(), writes.begin(), writes.end());
  }
}

std::unique_ptr<Program> Builder::finish() {
  layout_ = lay_out_scratch(blocks_);
  if (!scratch_.handle() || scratch_.size() < layout_.bytes) scratch_.allocate(layout_.bytes);
  place_barriers();

  std::vector<Command> commands;
  for (size_t index = 0; index < steps_.size(); ++index) {
    for (auto& [command, operands] : steps_[index].dispatches) {
      for (const Operand& operand : operands) {
        const Extent extent = locate(operand);
        command.bindings.push_back({extent.memory, extent.begin});
      }
      command.flops = plan_.ops()[index].cost().flops / static_cast<double>(steps_[index].dispatches.size());
      commands.push_back(std::move(command));
    }
  }
  return std::make_unique<CommandList>(gpu_->queue, std::move(commands), std::move(kept_));
}

}  // namespace temper::metal
