#include "metal-emu/fibers.h"

#include <fmt/core.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <memory>
#include <mutex>

#include "metal-emu/guarded_memory.h"
#include "metal-emu/include/emu_abi.h"
#include "metal-emu/products.h"

EmuThread emu_thread;

// Saves the registers that a call preserves, and returns on another stack. Kernels switch every few
// nanoseconds, so this does less than a library's switch: it leaves the signal mask and the rounding mode alone, and
// ends in a jump. The next lane resumes at the wait before this one, so the processor would mispredict a return.
extern "C" void emu_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
  .type emu_switch, @function
emu_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax; jmp *%rax
  .popsection
)");

namespace temper::emu {
namespace {

constexpr unsigned kLanes = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kStackBytes = (size_t{64} << 10) + 832;  // Not a power of two, so that stacks spread over the cache.

enum class Fault { None, BadAddress, Trap, Division, DivergedLanes, DivergedSimdgroups };

// Fibers are numbered in the order they run.
struct Scheduler {
  void (*entry)() = nullptr;
  unsigned fibers = 0;
  unsigned running = 0;
  bool reverse = false;
  unsigned simdgroup_history = 0;  // Where the first lane of this simdgroup waits, and after how many products.
  int threadgroup_place = 0;
  void* stack_pointers[kMaxThreads] = {};
  void* caller = nullptr;
  EmuExchange exchanges[2] = {};
  sigjmp_buf escape = {};
  Fault fault = Fault::None;
  int fault_line = 0;
};

Scheduler scheduler;
thread_local bool in_kernel = false;

[[noreturn]] void abandon(Fault fault, int line = 0) {
  scheduler.fault = fault;
  scheduler.fault_line = line;
  siglongjmp(scheduler.escape, 1);
}

inline void select(unsigned fiber) {
  scheduler.running = fiber;
  const unsigned thread = scheduler.reverse ? scheduler.fibers - 1 - fiber : fiber;
  emu_thread.lane = thread % kLanes;
  emu_thread.simdgroup = thread / kLanes;
  emu_thread.arrives_last = fiber % kLanes == kLanes - 1;
  emu_thread.queued = 0;
}

// A fiber serves the same thread of every threadgroup.
[[noreturn]] void fiber_main() {
  for (;;) {
    scheduler.entry();
    emu_wait(kEmuExit, 0);
  }
}

void start_fibers() {
  static const auto stacks = std::make_unique_for_overwrite<std::byte[]>(kMaxThreads * kStackBytes);
#ifdef TEMPER_EMU_ASAN
  __asan_unpoison_memory_region(stacks.get(), scheduler.fibers * kStackBytes);
#endif
  for (unsigned fiber = 0; fiber < scheduler.fibers; ++fiber) {
    // What emu_switch pops: six registers and a return address, which leaves the stack aligned as after a call.
    void** top = reinterpret_cast<void**>(stacks.get() + (fiber + 1) * kStackBytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(&fiber_main);
    scheduler.stack_pointers[fiber] = static_cast<void*>(top - 8);
  }
}

// Turns the signals of a faulty kernel into an error, as a GPU does.
class SignalTrap {
 public:
  SignalTrap() {
    struct sigaction action = {};
    action.sa_handler = handle;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous_[i]);
    in_kernel = true;
  }
  SignalTrap(const SignalTrap&) = delete;
  SignalTrap& operator=(const SignalTrap&) = delete;
  ~SignalTrap() {
    in_kernel = false;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static constexpr std::array kSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

  static void handle(int number) {
    if (in_kernel) abandon(number == SIGILL ? Fault::Trap : number == SIGFPE ? Fault::Division : Fault::BadAddress);
    std::signal(number, SIG_DFL);  // Another thread's fault, which recurs on return.
  }

  std::array<struct sigaction, kSignals.size()> previous_{};
};

void run_threadgroups(const Dispatch& dispatch) {
  const auto [width, height, depth] = dispatch.threadgroups;
  const uint64_t count = uint64_t{width} * height * depth;
  for (uint64_t step = 0; step < count; ++step) {
    const uint64_t index = scheduler.reverse ? count - 1 - step : step;
    emu_thread.threadgroup_position[0] = index % width;
    emu_thread.threadgroup_position[1] = index / width % height;
    emu_thread.threadgroup_position[2] = index / width / height;
    std::fill_n(static_cast<std::byte*>(emu_thread.threadgroup_memory), dispatch.threadgroup_bytes, std::byte{0xFF});
    select(0);
    emu_switch(&scheduler.caller, scheduler.stack_pointers[0]);
  }
}

std::string describe_fault() {
  const std::string waiting =
      scheduler.fault_line > 0 ? fmt::format("waits at line {}", scheduler.fault_line) : "ends or reads a matrix";
  switch (scheduler.fault) {
    case Fault::BadAddress:
      return "reached outside its memory";
    case Fault::Trap:
      return "made a misaligned access, or indexed past the end of an array";
    case Fault::Division:
      return "divided an integer by zero";
    case Fault::DivergedLanes:
      return waiting + ", and other lanes of its simdgroup do not";
    default:
      return waiting + ", and other simdgroups do not";
  }
}

}  // namespace

std::string run(const Dispatch& dispatch, Order order) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  static GuardedMemory threadgroup_memory(32 << 10);
  static std::array<std::unique_ptr<GuardedMemory>, std::size(emu_thread.buffers)> copies;

  for (size_t index = 0; index < copies.size(); ++index) {
    const auto& [address, bytes] = dispatch.arguments[index];
    emu_thread.buffers[index] = address;
    if (bytes.empty()) continue;
    if (!copies[index]) copies[index] = std::make_unique<GuardedMemory>(4096);
    emu_thread.buffers[index] = std::ranges::copy(bytes, copies[index]->tail(bytes.size())).out - bytes.size();
  }
  for (size_t index = 0; index < dispatch.constants.size(); ++index) {
    *dispatch.library->constants[index] = dispatch.constants[index];
  }
  emu_thread.threadgroup_memory = threadgroup_memory.tail(dispatch.threadgroup_bytes);
  emu_thread.threadgroup_size = dispatch.threads;
  emu_thread.exchange = scheduler.exchanges;
  scheduler.entry = dispatch.kernel->entry;
  scheduler.fibers = dispatch.threads;
  scheduler.reverse = order == Order::Reverse;
  start_fibers();

  const SignalTrap trap;
  if (sigsetjmp(scheduler.escape, 1) == 0) {
    run_threadgroups(dispatch);
    return {};
  }
  const unsigned* position = emu_thread.threadgroup_position;
  return fmt::format("in {}, thread {} of threadgroup ({}, {}, {}) {}", dispatch.kernel->name,
                     emu_thread.simdgroup * kLanes + emu_thread.lane, position[0], position[1], position[2],
                     describe_fault());
}

}  // namespace temper::emu

// The lanes of a simdgroup take turns until they reach a threadgroup's barrier or their end. Only then does the next
// simdgroup start, so simdgroups drift as far apart as their barriers let them.
void emu_wait(EmuWait kind, int line) {
  using namespace temper::emu;
  const unsigned fiber = scheduler.running;
  const int place = line * 8 + kind;
  const unsigned history = place * (kEmuQueueLength + 1) + emu_thread.queued;
  if (fiber % kLanes == 0) scheduler.simdgroup_history = history;
  if (history != scheduler.simdgroup_history) abandon(Fault::DivergedLanes, line);

  unsigned next = fiber + 1;
  if (next % kLanes == 0) [[unlikely]] {
    if (emu_thread.queued > 0) finish_products(emu_thread.queued);
    emu_thread.exchange = scheduler.exchanges + (emu_thread.exchange == scheduler.exchanges);
    if (kind > kEmuThreadgroupBarrier) {
      next -= kLanes;
    } else {
      if (next == kLanes) scheduler.threadgroup_place = place;
      if (place != scheduler.threadgroup_place) abandon(Fault::DivergedSimdgroups, line);
      if (next == scheduler.fibers) {
        if (kind == kEmuExit) return emu_switch(&scheduler.stack_pointers[fiber], scheduler.caller);
        next = 0;
      }
    }
  }
  select(next);
  emu_switch(&scheduler.stack_pointers[fiber], scheduler.stack_pointers[next]);
}
