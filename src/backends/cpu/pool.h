#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace temper::cpu {

// Tasks that may run in any order, on any thread. Neither function may throw.
struct Stage {
  std::function<int64_t()> begin;  // Runs once, after the stages before have ended, and returns the number of tasks.
  std::function<void(int64_t task, int thread)> run;
  // By thread, or empty: memory that it will read in a later stage, and so may fetch while it waits for the others.
  std::vector<std::span<const std::byte>> wanted_later;
};

// Persistent threads that run a list of stages, with the caller as thread 0.
//
// Each thread has a contiguous share of a stage's tasks, and steals from the other shares once its own is empty. A
// stage ends when its tasks have, not when every thread has arrived, so a thread that has lost its core holds nobody
// up unless it is inside a task. Whoever ends a stage begins the next, and runs it alone if it is a single task.
class Pool {
 public:
  explicit Pool(int threads);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  int threads() const { return static_cast<int>(cursors_.size()); }
  // Where a thread's share starts.
  int64_t first_task(int64_t tasks, int thread) const { return tasks * thread / threads(); }
  void run(std::span<const Stage> stages);
  void run(int64_t tasks, std::function<void(int64_t task, int thread)> task);

 private:
  // A ticket is a serial number, which rises with each stage, above a count of chunks of tasks.
  using Ticket = uint64_t;

  struct alignas(128) Cursor {
    std::atomic<Ticket> claimed{0};  // Of one share. With an older serial number, nothing has been claimed yet.
  };

  void stop();
  void advance(int thread);
  void announce(int64_t chunks);
  void work(Ticket ticket, int thread, std::span<const std::byte>& wanted);
  int64_t claim(Ticket ticket, int share);
  Ticket await_change(Ticket seen, std::span<const std::byte>& wanted);

  // Written by the thread that begins a stage, and read only by those that hold one of its chunks.
  std::span<const Stage> pending_;
  const Stage* stage_ = nullptr;
  int64_t tasks_ = 0;
  int64_t chunk_tasks_ = 1;

  alignas(128) std::atomic<Ticket> current_{0};  // No chunks means that the run is over.
  std::atomic<bool> stopping_{false};
  alignas(128) std::atomic<int64_t> unfinished_{0};
  alignas(128) std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Cursor> cursors_;
  std::vector<std::thread> workers_;
};

}  // namespace temper::cpu
