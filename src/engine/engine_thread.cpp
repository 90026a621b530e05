#include "engine/engine_thread.h"

#include <utility>

namespace temper {

void EngineThread::run(Generator& generator) {
  for (;;) {
    const GeneratorStatistics latest = generator.statistics();
    std::unique_lock lock(mutex_);
    statistics_ = latest;
    wake_.wait(lock, [&] { return stopped_ || !inbox_.empty() || !generator.idle(); });
    if (stopped_) return;
    const auto actions = std::exchange(inbox_, {});
    lock.unlock();

    for (const auto& action : actions) action(generator);
    if (!generator.idle()) generator.step();
  }
}

void EngineThread::post(std::function<void(Generator&)> action) {
  const std::scoped_lock lock(mutex_);
  inbox_.push_back(std::move(action));
  wake_.notify_one();
}

void EngineThread::stop() {
  const std::scoped_lock lock(mutex_);
  stopped_ = true;
  wake_.notify_one();
}

GeneratorStatistics EngineThread::statistics() const {
  const std::scoped_lock lock(mutex_);
  return statistics_;
}

}  // namespace temper
