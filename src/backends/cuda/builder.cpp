#include "backends/cuda/builder.h"

#include "backends/cuda/rows/copy_params.h"
#include "backends/cuda/runtime/blank.h"
#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kWidestTokenBox = 128;  // Of the kernels that read whole boxes of rows faster than parts.

using Work = decltype(Phase::work);
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

Graph capture(const Gpu& gpu, const Work& work) {
  check(cudaStreamBeginCapture(gpu.stream(), cudaStreamCaptureModeRelaxed), "capture a graph");
  cudaGraph_t graph = nullptr;
  try {
    for (const auto& enqueue : work) enqueue(gpu);
  } catch (...) {
    cudaStreamEndCapture(gpu.stream(), &graph);
    const Graph discarded(graph);
    throw;
  }
  check(cudaStreamEndCapture(gpu.stream(), &graph), "capture a graph");
  return Graph(graph);
}

class GraphProgram final : public Program {
 public:
  GraphProgram(const Gpu& gpu, std::vector<Phase> phases, std::set<std::shared_ptr<const void>> kept, bool waits)
      : gpu_(gpu), phases_(std::move(phases)), kept_(std::move(kept)), waits_(waits) {
    for (const Phase& phase : phases_) {
      cudaGraphExec_t graph = nullptr;
      check(cudaGraphInstantiate(&graph, capture(gpu, phase.work).get()), "instantiate a graph");
      graphs_.emplace_back(graph);
      check(cudaGraphUpload(graph, gpu.stream()), "upload a graph");
    }
  }

  void run() override {
    gpu_.make_current();
    for (size_t i = 0; i < phases_.size(); ++i) {
      if (phases_[i].prelude) phases_[i].prelude();
      check(cudaGraphLaunch(graphs_[i].get(), gpu_.stream()), "start a step");
    }
    if (waits_) gpu_.synchronize();
  }

  double timed_run() override {
    return time_on_device(gpu_, [&] { run(); });
  }

 private:
  const Gpu& gpu_;
  std::vector<Phase> phases_;
  std::set<std::shared_ptr<const void>> kept_;
  bool waits_;
  std::vector<Owned<cudaGraphExec_t, cudaGraphExecDestroy>> graphs_;
};

}  // namespace

Builder::Builder(Resources& resources, const Plan& plan, const Segment* segment)
    : resources_(resources), plan_(plan), segment_(segment), storage_(plan) {
  gpu().make_current();
  scratch_ = keep(resources.scratch.at_least(storage_.scratch_bytes()));
  posts_ = storage_.is_posted() ? Posts(scratch_, storage_.scratch_offsets(), storage_.scratch_bytes())
                                : Posts(scratch_ + storage_.scratch_bytes());
  for (const PlanTensor& tensor : plan.tensors()) kept_.insert({tensor.weight, tensor.buffer});
}

void* Builder::untyped_address(const Value& value) {
  if (!value) return nullptr;
  const PlanTensor& tensor = plan_.tensor(value);
  const int64_t offset = size_bytes(storage_.is_half(value) ? DType::F16 : value.dtype, value.offset);
  if (tensor.storage == Storage::Scratch) return scratch_ + storage_.scratch_offset(value) + offset;
  if (tensor.storage == Storage::Bound) {
    const auto* buffer = dynamic_cast<const DeviceBuffer*>(tensor.buffer.get());
    require(buffer != nullptr, "a plan for a CUDA device is bound to another device's memory");
    return buffer->data() + tensor.offset_bytes + offset;
  }
  const std::byte* start = packed({tensor.weight}, WeightLayout::AsInFile, [&] {
    std::shared_ptr<DeviceBuffer> copy = DeviceBuffer::allocate(resources_.gpu, std::ssize(tensor.weight->bytes));
    copy->write(0, tensor.weight->bytes);
    return copy;
  });
  return const_cast<std::byte*>(start) + offset;
}

Activations Builder::activations(const Value& value) {
  return {.data = address(value), .row_stride = value.row_stride, .is_half = storage_.is_half(value)};
}

Activations Builder::half_activations(const Value& value) {
  const Activations source = activations(value);
  if (storage_.is_in_half_vectors(value)) return source;
  const int64_t stride = round_up(value.columns(), 8);
  const Activations target{.data = workspace<uint16_t>(round_up(value.rows(), kWidestTokenBox) * stride),
                           .row_stride = stride,
                           .is_half = true};
  launch(copy_rows_kernel(), {blocks(value.rows()), kCopyThreads},
         CopyRowsParams{.source = source, .target = target, .columns = static_cast<int>(value.columns())});
  return target;
}

const std::byte* Builder::packed(const std::vector<Weight>& sources, WeightLayout layout,
                                 const std::function<std::shared_ptr<DeviceBuffer>()>& pack) {
  return keep(resources_.weights->get(sources, static_cast<int>(layout), pack));
}

std::byte* Builder::workspace_bytes(int64_t bytes) {
  const int64_t offset = workspace_used_;
  workspace_used_ += round_up(bytes, 256);
  return keep(resources_.workspace.at_least(workspace_used_)) + offset;
}

std::byte* Builder::new_post_bytes(int64_t bytes) {
  std::byte* start = posts_.append(round_up(bytes, 256));
  resources_.scratch.at_least(posts_.end() - scratch_);  // It grows in place.
  return start;
}

unsigned* Builder::counters(int64_t count) {
  return reinterpret_cast<unsigned*>(keep(resources_.counters.at_least(count * 4)));
}

void Builder::enqueue(std::function<void(const Gpu&)> work) {
  phases_.back().work.push_back(std::move(work));
  open_chain_ = nullptr;
  last_shared_bytes_ = 0;
}

void Builder::interrupt(std::function<void()> work) {
  phases_.push_back({.prelude = std::move(work)});
  open_chain_ = nullptr;
  last_shared_bytes_ = 0;
}

std::byte* Builder::keep(const std::shared_ptr<const DeviceBuffer>& buffer) {
  kept_.insert(buffer);
  return buffer->data();
}

std::unique_ptr<Program> Builder::finish() && {
  if (posts_.end() != posts_.start()) {
    Work& work = phases_.front().work;
    work.insert(work.begin(), [start = posts_.start(), end = posts_.end()](const Gpu& device) {
      fill_blank(device, start, end - start);
    });
  }
  const bool has_transfers = segment_ != nullptr && !(segment_->received.empty() && segment_->sent.empty());
  return std::make_unique<GraphProgram>(gpu(), std::move(phases_), std::move(kept_), has_transfers);
}

void Builder::launch_on(const Gpu& device) const {
  TEMPER_ASSERT(phases_.size() == 1 && posts_.end() == posts_.start());
  for (const auto& work : phases_.front().work) work(device);
}

void Builder::restart() {
  phases_.front().work.clear();
  open_chain_ = nullptr;
  last_shared_bytes_ = 0;
  begin_operator();
}

}  // namespace temper::cuda
