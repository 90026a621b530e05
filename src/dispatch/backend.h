#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "dispatch/selector.h"
#include "ops/plan.h"

namespace temper {

struct DeviceInfo {
  std::string id;           // What --device takes: "cpu", "cuda:0".
  std::string description;  // "NVIDIA H100 80GB HBM3"
  std::string family;       // Devices that share a tuning table: "sm_90", "avx2", "apple9".
  std::string driver;
  int64_t memory_bytes = 0;
  int preference = 0;  // The default device has the highest. A negative one is used only when named.
};

// What the device was measured to do at best.
struct Limits {
  double read_bytes_per_second = 0;
  double copy_bytes_per_second = 0;  // Bytes read plus bytes written.
  double flops_per_second = 0;       // Of the units that multiply weights.
};

// A compiled plan. It keeps alive the buffers and weights that it uses, and must not outlive its back end.
class Program {
 public:
  virtual ~Program() = default;
  // Starts a run, which may end after this returns: Buffer::read waits for it.
  virtual void run() = 0;
  // Runs to the end and returns the seconds that the device spent.
  virtual double timed_run() = 0;
};

// One opened device. Its programs run one after another and share scratch memory. Use it from one thread at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& device() const = 0;
  virtual int64_t free_memory_bytes() const = 0;
  virtual Limits measure_limits() = 0;  // Takes under a second.

  // Both throw OutOfMemory. reserve() takes only addresses, until Buffer::commit.
  virtual std::shared_ptr<Buffer> allocate(int64_t bytes) = 0;
  virtual std::shared_ptr<Buffer> reserve(int64_t bytes) = 0;

  // The width of the plan that should run `rows` rows. Where compiling is dear, a few widths serve all.
  virtual int64_t padded_rows(int64_t rows, RowKind kind) const = 0;

  // Chooses kernels, packs weights on their first use and lays out scratch. Throws Unsupported or OutOfMemory.
  virtual std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) = 0;
};

}  // namespace temper
