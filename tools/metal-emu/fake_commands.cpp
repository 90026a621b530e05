// Queues, command buffers and encoders. Work runs as late as Metal allows, when the host waits for it, so a host
// that touches memory too early gets a wrong result.

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>

#include "metal-emu/classes.h"

namespace temper::emu {
namespace {

enum Status : UInteger { kNotEnqueued = 0, kCommitted = 2, kCompleted = 4, kFailed = 5 };

struct ResidencySet final : Object {
  std::map<Id, Held<Buffer>> buffers;
};

struct CommandBuffer;

struct Queue final : Object {
  explicit Queue(Device& owner) : device(owner) {}

  Held<Device> device;
  std::deque<Held<CommandBuffer>> committed;
  int commits = 0;
};

struct CommandBuffer final : Object {
  explicit CommandBuffer(Queue& owner) : queue(owner) {}

  Held<Queue> queue;
  Status status = kNotEnqueued;
  bool encoding = false;
  std::vector<std::vector<Dispatch>> phases;  // With a barrier between each and the next.
  std::vector<Held<Buffer>> used;
  std::string failure;
  double start_seconds = 0;
  double end_seconds = 0;
};

struct Encoder final : Object {
  explicit Encoder(CommandBuffer& owner) : buffer(owner) {}

  Held<CommandBuffer> buffer;
  bool ended = false;
  std::optional<Held<Pipeline>> pipeline;
  UInteger threadgroup_bytes = 0;
  decltype(Dispatch::arguments) arguments;
  uint32_t fresh = 0;       // The arguments that were set since the last dispatch.
  uint32_t misaligned = 0;  // Those that would not do for the constant address space.

  Encoder& open() {
    validate(!ended, "an encoder was used after endEncoding");
    return *this;
  }

  void bind(UInteger index, Dispatch::Argument argument, UInteger offset) {
    validate(index < arguments.size(), "there is no buffer index {}", index);
    open().arguments[index] = std::move(argument);
    fresh |= 1U << index;
    misaligned = (misaligned & ~(1U << index)) | static_cast<uint32_t>(offset % 32 != 0) << index;
  }
};

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void execute(CommandBuffer& buffer) {
  const Order order = buffer.queue->device->settings.order;
  buffer.start_seconds = now_seconds();
  for (std::vector<Dispatch>& phase : buffer.phases) {
    if (order == Order::Reverse) std::ranges::reverse(phase);
    for (const Dispatch& dispatch : phase) {
      if (buffer.failure.empty()) buffer.failure = run(dispatch, order);
    }
  }
  buffer.end_seconds = now_seconds();
  buffer.status = buffer.failure.empty() ? kCompleted : kFailed;
  buffer.used.clear();
}

void commit(CommandBuffer& buffer) {
  validate(buffer.status == kNotEnqueued && !buffer.encoding,
           "a command buffer was committed twice, or while encoding");
  if (buffer.queue->commits++ == buffer.queue->device->settings.failing_command_buffer) {
    buffer.failure = "Internal Error (planted by the emulator)";
  }
  ++buffer.queue->device->counters.command_buffers;
  buffer.status = kCommitted;
  buffer.queue->committed.emplace_back(buffer);
}

void wait_until_completed(CommandBuffer& buffer) {
  validate(buffer.status != kNotEnqueued, "waiting for a command buffer that was not committed would never end");
  for (auto& committed = buffer.queue->committed; buffer.status == kCommitted; committed.pop_front()) {
    execute(*committed.front());
  }
}

void dispatch(Encoder& encoder, metal::Size threadgroups, metal::Size threads) {
  validate(encoder.open().pipeline.has_value(), "a dispatch has no pipeline");
  const Held<Pipeline>& pipeline = *encoder.pipeline;
  Dispatch dispatch = pipeline->specialised;
  const CompiledKernel& kernel = *dispatch.kernel;

  const UInteger count = threads.width * threads.height * threads.depth;
  validate(count <= pipeline->max_threads, "{}: a threadgroup of {} threads; the pipeline allows {}", kernel.name,
           count, pipeline->max_threads);
  validate(count == threads.width && count > 0 && count % 32 == 0, "{}: only rows of whole simdgroups are emulated",
           kernel.name);
  for (const UInteger extent : {threadgroups.width, threadgroups.height, threadgroups.depth}) {
    validate(extent > 0 && extent <= std::numeric_limits<uint32_t>::max(), "{}: a grid of {} threadgroups", kernel.name,
             extent);
  }
  validate(!kernel.has_threadgroup_memory || encoder.threadgroup_bytes > 0, "{}: no threadgroup memory", kernel.name);
  // Metal would use whatever the last dispatch left bound.
  validate(std::exchange(encoder.fresh, 0) == (kernel.device_buffers | kernel.constant_buffers),
           "{}: the buffers that were set are not those that it declares", kernel.name);
  validate((encoder.misaligned & kernel.constant_buffers) == 0,
           "{}: a constant buffer's offset is not a multiple of 32", kernel.name);

  dispatch.threadgroups = {static_cast<unsigned>(threadgroups.width), static_cast<unsigned>(threadgroups.height),
                           static_cast<unsigned>(threadgroups.depth)};
  dispatch.threads = count;
  dispatch.threadgroup_bytes = encoder.threadgroup_bytes;
  dispatch.arguments = encoder.arguments;
  encoder.buffer->phases.back().push_back(std::move(dispatch));
  ++encoder.buffer->queue->device->counters.dispatches;
}

void add_encoder_methods(Methods& methods) {
  methods.add(
      "computeCommandEncoderWithDispatchType:", +[](CommandBuffer& buffer, UInteger type) {
        validate(buffer.status == kNotEnqueued && !std::exchange(buffer.encoding, true), "a command buffer is busy");
        validate(type == 1, "only concurrent encoders are emulated");
        buffer.phases.emplace_back();
        return (new Encoder(buffer))->autorelease();
      });
  methods.add(
      "setComputePipelineState:",
      +[](Encoder& encoder, Id pipeline) { encoder.open().pipeline.emplace(as<Pipeline>(pipeline)); });
  methods.add(
      "setBytes:length:atIndex:", +[](Encoder& encoder, const void* bytes, UInteger length, UInteger index) {
        validate(length > 0 && length <= 4096, "setBytes takes up to 4096 bytes, not {}", length);
        const auto* first = static_cast<const std::byte*>(bytes);
        encoder.bind(index, {.bytes = {first, first + length}}, 0);
      });
  // An offset in the device address space needs only the alignment of what is read there, which kernels check.
  methods.add(
      "setBuffer:offset:atIndex:", +[](Encoder& encoder, Id id, UInteger offset, UInteger index) {
        auto& buffer = as<Buffer>(id);
        validate(offset < buffer.length, "offset {} is outside a buffer of {} bytes", offset, buffer.length);
        encoder.bind(index, {.address = buffer.contents + offset}, offset);
        encoder.buffer->used.emplace_back(buffer);
      });
  methods.add(
      "setThreadgroupMemoryLength:atIndex:", +[](Encoder& encoder, UInteger length, UInteger index) {
        validate(index == 0 && length % 16 == 0 && length <= kThreadgroupMemoryBytes,
                 "{} bytes of threadgroup memory; the device has {}, in multiples of 16", length,
                 kThreadgroupMemoryBytes);
        encoder.open().threadgroup_bytes = length;
      });
  methods.add("dispatchThreadgroups:threadsPerThreadgroup:", dispatch);
  methods.add(
      "memoryBarrierWithScope:", +[](Encoder& encoder, UInteger scope) {
        validate(scope == 1, "a barrier's scope is not buffers");
        encoder.open().buffer->phases.emplace_back();
        ++encoder.buffer->queue->device->counters.barriers;
      });
  methods.add(
      "endEncoding", +[](Encoder& encoder) {
        encoder.open().ended = true;
        encoder.buffer->encoding = false;
      });
}

void add_residency_methods(Methods& methods) {
  methods.add(
      "newResidencySetWithDescriptor:error:", +[](Device&, Id descriptor, Id* /*error*/) {
        Object::from(descriptor);
        return (new ResidencySet)->id();
      });
  methods.add("addAllocation:", +[](ResidencySet& set, Id buffer) { set.buffers.emplace(buffer, as<Buffer>(buffer)); });
  methods.add(
      "removeAllocation:", +[](ResidencySet& set, Id buffer) {
        validate(set.buffers.erase(buffer) == 1, "a buffer was removed from a residency set that lacks it");
      });
  methods.add("requestResidency", +[](ResidencySet&) {});
  methods.add("commit", +[](ResidencySet&) {});
  methods.add("addResidencySet:", +[](Queue&, Id set) { as<ResidencySet>(set); });
}

}  // namespace

void add_command_methods(Methods& methods) {
  methods.add("newCommandQueue", +[](Device& device) { return (new Queue(device))->id(); });
  methods.add(
      "commandBuffer", +[](Queue& queue) {
        validate(queue.committed.size() < 64, "a queue has 64 command buffers in flight, and would block");
        return (new CommandBuffer(queue))->autorelease();
      });
  methods.add("commit", commit);
  methods.add("waitUntilCompleted", wait_until_completed);
  methods.add("status", +[](CommandBuffer& buffer) -> UInteger { return buffer.status; });
  methods.add(
      "error", +[](CommandBuffer& buffer) {
        return buffer.status == kFailed ? (new Failure(buffer.failure))->autorelease() : nullptr;
      });
  methods.add("GPUStartTime", +[](CommandBuffer& buffer) { return buffer.start_seconds; });
  methods.add("GPUEndTime", +[](CommandBuffer& buffer) { return buffer.end_seconds; });
  add_encoder_methods(methods);
  add_residency_methods(methods);
}

}  // namespace temper::emu
