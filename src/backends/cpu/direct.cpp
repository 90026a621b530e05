// Operators on the caller's memory. Each argument is an arena that is pointed at it before a run.

#include "dispatch/direct.h"

#include <unistd.h>

#include <tuple>

#include "backends/cpu/host.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/ops/copies.h"
#include "backends/cpu/ops/families.h"

namespace temper::cpu {
namespace {

class CpuCall final : public CompiledCall {
 public:
  CpuCall(Runtime& runtime, const Call& call, const Registry<Builder>& registry, Selector& selector) {
    for (const auto& [argument, placeholder] : call.loans) {
      arguments_.emplace_back(argument, std::static_pointer_cast<BorrowedBuffer>(placeholder));
    }
    Builder builder(runtime, call.plan);
    const auto given = [&](const Argument& argument) {
      const auto buffer = std::make_shared<BorrowedBuffer>(0);
      arguments_.emplace_back(argument.index, buffer);
      return CopyEnd{{.arena = &buffer->memory}, argument.dtype};
    };
    const auto held = [&](const Value& scratch) { return CopyEnd{builder.ref<std::byte>(scratch), scratch.dtype}; };

    for (const Call::Copy& in : call.inputs) record_copy(builder, in.layout, given(in.argument), held(in.scratch));
    if (const auto& paging = call.paging) {
      record_paging(builder, *paging, given(paging->keys).start, given(paging->values).start);
    }
    registry.record(builder, call.plan.ops().front(), selector);
    if (const auto& out = call.output) record_copy(builder, out->layout, held(out->scratch), given(out->argument));
    program_ = builder.finish();
  }

  void run(std::span<std::byte* const> addresses) override {
    for (const auto& [index, buffer] : arguments_) buffer->memory.point_at(addresses[index]);
    program_->run();
  }

 private:
  std::vector<std::pair<int, std::shared_ptr<BorrowedBuffer>>> arguments_;
  std::unique_ptr<Program> program_;
};

class CpuDirect final : public DirectDevice {
 public:
  explicit CpuDirect(int threads) : runtime_(std::make_unique<Runtime>(kernels_named(""), threads)) {
    runtime_->holding = HostDevice::Weights::Resident;
    for (const auto add : {add_softmax, add_reduce, add_matmul, add_linear, add_attention}) {
      add(registry_, {.kernels = &runtime_->kernels, .threads = threads});
    }
  }

  // A forked child has none of the pool's threads. It can do their work alone, but would wait for ever to join them.
  ~CpuDirect() override {
    if (getpid() != opener_) std::ignore = runtime_.release();
  }

  std::string_view family() const override { return runtime_->kernels.name; }
  int threads() const override { return runtime_->pool.threads(); }
  bool borrows_for(std::string_view /*op*/) const override { return true; }
  DType cache_dtype(DType given) const override { return given; }

  uint64_t identify(void* stream) override {
    if (stream != nullptr) throw Unsupported("the CPU has no streams; pass a null one");
    return 0;
  }
  bool may_own(const void* /*address*/) override { return true; }

  std::shared_ptr<Buffer> placeholder(int64_t bytes) override { return std::make_shared<BorrowedBuffer>(bytes); }
  std::unique_ptr<CompiledCall> compile(Call call, Selector& selector, void* /*stream*/) override {
    return std::make_unique<CpuCall>(*runtime_, call, registry_, selector);
  }
  void drop_unused_weights() override {
    runtime_->weights.drop_expired();
    runtime_->copies.drop_expired();
  }

 private:
  pid_t opener_ = getpid();
  std::unique_ptr<Runtime> runtime_;
  Registry<Builder> registry_{"cpu"};
};

const DirectRegistration kRegistration("cpu", [](int ordinal, int threads) {
  if (ordinal != 0) throw Unsupported(fmt::format("there is no device cpu:{}", ordinal));
  return std::make_unique<CpuDirect>(threads > 0 ? threads : usable_cores());
});

}  // namespace
}  // namespace temper::cpu
