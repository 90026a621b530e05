#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "engine/generator.h"

namespace temper {

// The one thread that uses a generator, and how the others reach it.
class EngineThread {
 public:
  // Steps on the calling thread, and sleeps while there is no work. Returns after stop().
  void run(Generator& generator);

  // These are safe on any thread.
  void post(std::function<void(Generator&)> action);  // It runs before the next step.
  void stop();
  GeneratorStatistics statistics() const;  // As of the last step.

 private:
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::function<void(Generator&)>> inbox_;
  GeneratorStatistics statistics_;
  bool stopped_ = false;
};

}  // namespace temper
