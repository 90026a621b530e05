// Operators on the caller's memory and stream. There is no graph: a run is a few plain launches. An operator that works
// on loans goes through its launcher again in each run, with the choice that was made when it was compiled.

#include "dispatch/direct.h"

#include <map>

#include "backends/cuda/direct/context.h"
#include "backends/cuda/direct/copies.h"
#include "backends/cuda/families.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace temper::cuda {
namespace {

class BorrowedBuffer final : public DeviceBuffer {
 public:
  BorrowedBuffer(std::shared_ptr<const Gpu> device, int64_t bytes) : DeviceBuffer(std::move(device), bytes) {}
  void commit(int64_t /*bytes*/) override {}
  void point_at(std::byte* address) { data_ = address; }
};

// Asks another selector once, for a plan of one operator.
class FirstChoice final : public Selector {
 public:
  explicit FirstChoice(Selector& selector) : selector_(selector) {}
  std::optional<Selection> select(const Op& op, Families families) override {
    if (!selection_) selection_ = selector_.select(op, families);
    return selection_;
  }

 private:
  Selector& selector_;
  std::optional<Selection> selection_;
};

// What the calls on one of the caller's streams share. Memory is prepared on the device's own stream.
struct Lane {
  Lane(const Resources& device, CUcontext its_context, cudaStream_t stream)
      : context(its_context), resources(device.gpu), launcher(*device.gpu, stream) {
    resources.weights = device.weights;
  }

  CUcontext context;
  Resources resources;
  Gpu launcher;
};

class CudaCall final : public CompiledCall {
 public:
  CudaCall(std::shared_ptr<Lane> lane, Call call, const Kernels& kernels, Selector& selector)
      : lane_(std::move(lane)), call_(std::move(call)), kernels_(kernels), choice_(selector) {
    Builder& builder = builder_.emplace(lane_->resources, call_.plan);
    if (call_.paging) before_.push_back(page_in(builder, *call_.paging));
    for (const Call::Copy& input : call_.inputs) before_.push_back(copy_in(builder, input));
    if (call_.output) after_ = copy_out(builder, *call_.output);
    record();
    builder.gpu().synchronize();
  }

  // The caller's stream may be gone by now, so this waits for all.
  ~CudaCall() override {
    const ContextScope scope(lane_->context);
    cudaDeviceSynchronize();
    builder_.reset();
    lane_.reset();
  }

  void run(std::span<std::byte* const> addresses) override {
    const ContextScope scope(lane_->context);
    for (const auto& [argument, placeholder] : call_.loans) {
      static_cast<BorrowedBuffer&>(*placeholder).point_at(addresses[argument]);
    }
    if (!call_.loans.empty()) record();
    for (const ArgumentLaunch& launch : before_) launch(lane_->launcher, addresses);
    builder_->launch_on(lane_->launcher);
    if (after_) after_(lane_->launcher, addresses);
  }

 private:
  void record() {
    builder_->restart();
    kernels_.record(*builder_, call_.plan.ops().front(), choice_);
  }

  std::shared_ptr<Lane> lane_;
  Call call_;
  const Kernels& kernels_;
  FirstChoice choice_;
  std::optional<Builder> builder_;
  std::vector<ArgumentLaunch> before_;
  ArgumentLaunch after_;
};

class CudaDirect final : public DirectDevice {
 public:
  explicit CudaDirect(int ordinal) {
    const ContextScope scope;
    const Gpu& gpu = *resources_.emplace(std::make_shared<const Gpu>(ordinal, "")).gpu;
    context_ = ContextScope::current();
    kernels_.emplace(fmt::format("cuda:{}", ordinal));
    for (const auto add : {add_softmax, add_reduce, add_matmul, add_linear, add_attention}) add(*kernels_, gpu);
  }

  ~CudaDirect() override {
    const ContextScope scope(context_);
    kernels_.reset();
    resources_.reset();
  }

  std::string_view family() const override { return resources_->gpu->family; }
  int threads() const override { return 0; }
  // The other launchers do too much to go through again, and their kernels read f16 that is ours.
  bool borrows_for(std::string_view op) const override {
    return op == Softmax::kName || op == Reduce::kName || op == Matmul::kName;
  }
  DType cache_dtype(DType /*given*/) const override { return DType::F16; }

  uint64_t identify(void* handle) override {
    const ContextScope scope(context_);
    auto* stream = static_cast<cudaStream_t>(handle);
    cudaStreamCaptureStatus capture{};
    check(cudaStreamIsCapturing(stream, &capture), "look at the caller's stream");
    // A graph would keep the addresses of scratch that other calls share, and that is freed in time.
    if (capture != cudaStreamCaptureStatusNone) throw Unsupported("the operators cannot be captured in a CUDA graph");
    unsigned long long id = 0;
    check(cudaStreamGetId(stream, &id), "look at the caller's stream");
    return id;
  }

  bool may_own(const void* address) override {
    unsigned type = 0;
    unsigned is_managed = 0;
    int ordinal = -1;
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void* values[] = {&type, &is_managed, &ordinal};
    static const auto describe = TEMPER_CUDA_DRIVER(cuPointerGetAttributes);
    check(describe(3, names, values, reinterpret_cast<CUdeviceptr>(address)), "look at the caller's memory");
    return is_managed != 0 || (type == CU_MEMORYTYPE_DEVICE && ordinal == resources_->gpu->ordinal);
  }

  std::shared_ptr<Buffer> placeholder(int64_t bytes) override {
    const ContextScope scope(context_);
    return std::make_shared<BorrowedBuffer>(resources_->gpu, bytes);
  }

  std::unique_ptr<CompiledCall> compile(Call call, Selector& selector, void* stream) override {
    const ContextScope scope(context_);
    std::erase_if(lanes_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Lane>& known = lanes_[identify(stream)];
    std::shared_ptr<Lane> lane = known.lock();
    if (!lane) known = lane = std::make_shared<Lane>(*resources_, context_, static_cast<cudaStream_t>(stream));
    return std::make_unique<CudaCall>(std::move(lane), std::move(call), *kernels_, selector);
  }

  void drop_unused_weights() override {
    const ContextScope scope(context_);
    resources_->weights->drop_expired();
  }

 private:
  CUcontext context_ = nullptr;
  std::optional<Resources> resources_;  // Optional, like the kernels, so as to be destroyed in their context.
  std::optional<Kernels> kernels_;
  std::map<uint64_t, std::weak_ptr<Lane>> lanes_;
};

const DirectRegistration kRegistration("cuda", [](int ordinal, int /*threads*/) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || ordinal >= count) {
    const std::string cause = status == cudaSuccess ? fmt::format("CUDA finds {}", count) : cudaGetErrorString(status);
    throw Unsupported(fmt::format("there is no device cuda:{}: {}", ordinal, cause));
  }
  return std::make_unique<CudaDirect>(ordinal);
});

}  // namespace
}  // namespace temper::cuda
