#include "backends/cpu/pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>

#include "core/error.h"
#include "core/math.h"

namespace temper::cpu {
namespace {

constexpr int kCountBits = 16;
constexpr int64_t kMaxChunks = (1 << kCountBits) - 1;

// Spinning covers the gap between stages, and yielding the gap between steps.
constexpr auto kSpinTime = std::chrono::microseconds(200);
constexpr auto kYieldTime = std::chrono::milliseconds(2);

int64_t count_of(uint64_t ticket) { return static_cast<int64_t>(ticket & kMaxChunks); }
uint64_t serial_of(uint64_t ticket) { return ticket >> kCountBits; }

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Into the second-level cache. The memory may have been freed, which a prefetch does not mind.
void fetch_some(std::span<const std::byte>& wanted) {
  const size_t bytes = std::min<size_t>(wanted.size(), 256);
  for (size_t offset = 0; offset < bytes; offset += 64) __builtin_prefetch(wanted.data() + offset, 0, 2);
  wanted = wanted.subspan(bytes);
}

}  // namespace

Pool::Pool(int threads) : cursors_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] {
        std::span<const std::byte> wanted;
        for (Ticket ticket = await_change(0, wanted); !stopping_; ticket = await_change(ticket, wanted)) {
          work(ticket, thread, wanted);
        }
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  stopping_ = true;
  announce(0);
  for (std::thread& worker : workers_) worker.join();
}

void Pool::run(std::span<const Stage> stages) {
  pending_ = stages;
  advance(0);
  std::span<const std::byte> wanted;
  for (Ticket ticket = current_; count_of(ticket) > 0; ticket = await_change(ticket, wanted)) work(ticket, 0, wanted);
}

void Pool::run(int64_t tasks, std::function<void(int64_t, int)> task) {
  const Stage stage{[tasks] { return tasks; }, std::move(task)};
  run({&stage, 1});
}

void Pool::advance(int thread) {
  while (!pending_.empty()) {
    stage_ = &pending_.front();
    pending_ = pending_.subspan(1);
    tasks_ = stage_->begin();
    if (tasks_ > 1 && threads() > 1) {
      chunk_tasks_ = ceil_div(tasks_, kMaxChunks);
      announce(ceil_div(tasks_, chunk_tasks_));
      return;
    }
    for (int64_t task = 0; task < tasks_; ++task) stage_->run(task, thread);
  }
  if (count_of(current_) > 0) announce(0);
}

void Pool::announce(int64_t chunks) {
  unfinished_.store(chunks, std::memory_order_relaxed);
  current_ = (serial_of(current_) + 1) << kCountBits | chunks;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
}

void Pool::work(Ticket ticket, int thread, std::span<const std::byte>& wanted) {
  for (int i = 0; i < threads(); ++i) {
    const int share = (thread + i) % threads();
    int64_t done = 0;
    for (int64_t chunk = claim(ticket, share); chunk >= 0; chunk = claim(ticket, share), ++done) {
      const int64_t end = std::min((chunk + 1) * chunk_tasks_, tasks_);
      for (int64_t task = chunk * chunk_tasks_; task < end; ++task) stage_->run(task, thread);
    }
    if (done > 0 && !stage_->wanted_later.empty()) wanted = stage_->wanted_later[thread];
    if (done > 0 && unfinished_.fetch_sub(done, std::memory_order_acq_rel) == done) {
      advance(thread);
      return;
    }
    if (current_.load(std::memory_order_relaxed) != ticket) return;
  }
}

// The next chunk of a share, or -1. A thread that comes late finds the share empty or under a newer serial number.
int64_t Pool::claim(Ticket ticket, int share) {
  const int64_t first = first_task(count_of(ticket), share);
  const int64_t size = first_task(count_of(ticket), share + 1) - first;
  const Ticket untouched = serial_of(ticket) << kCountBits;
  std::atomic<Ticket>& cursor = cursors_[share].claimed;
  for (Ticket seen = cursor.load(std::memory_order_relaxed);;) {
    const Ticket next = std::max(seen, untouched);
    if (next >= untouched + size) return -1;
    if (cursor.compare_exchange_weak(seen, next + 1, std::memory_order_relaxed)) return first + count_of(next);
  }
}

Pool::Ticket Pool::await_change(Ticket seen, std::span<const std::byte>& wanted) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (Clock::duration waited{}; waited < kYieldTime; waited = Clock::now() - start) {
    for (int i = 0; i < 32; ++i) {
      if (const Ticket ticket = current_.load(std::memory_order_acquire); ticket != seen) return ticket;
      wanted.empty() ? relax() : fetch_some(wanted);
    }
    if (waited > kSpinTime) std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, [&] { return current_ != seen; });
  --sleepers_;
  return current_;
}

}  // namespace temper::cpu
