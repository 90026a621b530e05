#include "text/jinja/budget.h"

#include "core/error.h"
#include "core/log.h"

namespace temper::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(int64_t steps) : outer_(std::exchange(current, this)), max_steps_(steps) {}
Budget::~Budget() { current = outer_; }

void spend(size_t steps) {
  Budget* budget = current;
  if (budget == nullptr) return;
  if (steps > static_cast<size_t>(budget->max_steps_ - budget->steps_)) {
    fail("it takes more than the limit of {} steps", budget->max_steps_);
  }
  budget->steps_ += static_cast<int64_t>(steps);
}

Lease::Lease() : budget_(current) {}

Lease::~Lease() {
  if (budget_ != nullptr) budget_->live_bytes_ -= bytes_;
}

void Lease::grow(size_t bytes) {
  if (budget_ == nullptr) return;
  if (bytes > kMaxLiveBytes - budget_->live_bytes_)
    fail("it needs more than the limit of {} of memory", format_bytes(kMaxLiveBytes));
  budget_->live_bytes_ += bytes;
  bytes_ += bytes;
}

DepthGuard::DepthGuard(int& depth, int limit) : depth_(depth) {
  if (depth >= limit) fail("it nests deeper than the limit of {} levels", limit);
  ++depth_;
}

}  // namespace temper::jinja
