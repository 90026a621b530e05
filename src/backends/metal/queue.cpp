#include "backends/metal/queue.h"

#include <algorithm>

#include "backends/metal/memory.h"
#include "core/error.h"
#include "core/math.h"

namespace temper::metal {
namespace {

// The system kills a command buffer that holds the GPU for seconds. Short ones also let the GPU start on a step while
// the host still encodes the rest of it.
constexpr size_t kMaxCommands = 40;
constexpr double kMaxFlops = 2e11;
constexpr size_t kMaxInFlight = 48;  // A queue blocks at 64.

}  // namespace

Queue::Queue(const Device& device) : api_(device.api) {
  const Ref pool = api_.autorelease_pool();
  queue_ = api_.own(api_.new_queue(device.handle));
  require(queue_ != nullptr, "Metal could not make a command queue on {}", device.name);
  if (!api_.new_residency_set.understood_by(device.handle)) return;
  Id error = nullptr;
  residency_ = api_.own(api_.new_residency_set(device.handle, api_.create("MTLResidencySetDescriptor"), &error));
  if (!residency_) return;
  api_.add_residency_set(queue_, residency_);
  api_.request_residency(residency_);
}

void Queue::keep_resident(Id buffer) {
  if (!residency_) return;
  api_.add_allocation(residency_, buffer);
  residency_changed_ = true;
}

void Queue::forget(Id buffer) {
  if (!residency_) return;
  const Ref pool = api_.autorelease_pool();
  api_.remove_allocation(residency_, buffer);
  api_.commit_residency(residency_);
}

void Queue::submit(std::span<const Command> commands) {
  // Checked first, because an encoder must not be abandoned half way.
  for (const Command& command : commands) {
    for (const Binding& binding : command.bindings) {
      require(binding.offset < binding.memory->size(), "metal: a program uses memory that has not been committed");
    }
  }
  const Ref pool = api_.autorelease_pool();
  if (std::exchange(residency_changed_, false)) api_.commit_residency(residency_);
  while (!commands.empty()) {
    size_t count = 0;
    for (double flops = 0; count < std::min(commands.size(), kMaxCommands) && flops < kMaxFlops; ++count) {
      flops += commands[count].flops;
    }
    commit(commands.first(count));
    commands = commands.subspan(count);
  }
}

// Metal tracks which buffers each command buffer uses, so only commands within one need barriers.
void Queue::commit(std::span<const Command> commands) {
  if (in_flight_.size() == kMaxInFlight) retire_oldest();
  const Id buffer = api_.command_buffer(queue_);
  const Id encoder = buffer ? api_.compute_encoder(buffer, kDispatchTypeConcurrent) : nullptr;
  require(encoder != nullptr, "Metal could not start a command buffer");
  for (const Command& command : commands) {
    if (command.after_barrier && &command != commands.data()) api_.memory_barrier(encoder, kBarrierScopeBuffers);
    api_.set_pipeline(encoder, command.pipeline);
    api_.set_bytes(encoder, command.arguments.data(), command.arguments.size(), 0);
    UInteger index = 1;
    for (const Binding& binding : command.bindings) {
      api_.set_buffer(encoder, binding.memory->handle(), binding.offset, index++);
    }
    // Always set: a length left over from another kernel would cost this one its occupancy.
    api_.set_threadgroup_memory(encoder, round_up(command.threadgroup_bytes, 16), 0);
    api_.dispatch(encoder, command.threadgroups, {.width = static_cast<UInteger>(command.threads)});
  }
  api_.end_encoding(encoder);
  api_.commit(buffer);
  in_flight_.push_back(api_.own(api_.retain(buffer)));
}

void Queue::retire_oldest() {
  const Ref pool = api_.autorelease_pool();
  const Ref buffer = std::move(in_flight_.front());
  in_flight_.pop_front();
  api_.wait_until_completed(buffer);
  if (api_.status(buffer) != kCommandBufferStatusCompleted && failure_.empty()) {
    failure_ = api_.cause(api_.error(buffer));
  }
  if (start_seconds_ == 0) start_seconds_ = api_.gpu_start_time(buffer);
  end_seconds_ = std::max(end_seconds_, api_.gpu_end_time(buffer));
}

void Queue::drain() {
  while (!in_flight_.empty()) retire_oldest();
}

double Queue::wait() {
  drain();
  const double seconds = std::exchange(end_seconds_, 0) - std::exchange(start_seconds_, 0);
  if (!failure_.empty()) fail("the GPU failed: {}", std::exchange(failure_, {}));
  return seconds;
}

}  // namespace temper::metal
