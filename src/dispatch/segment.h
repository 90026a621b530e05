#pragma once

// What back ends offer, beyond Backend, to a model that lies on several devices. Each is optional.

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "dispatch/backend.h"

namespace temper {

// A copy between a device's buffer and host memory. Its offset, address and size are multiples of 16.
struct Transfer {
  std::shared_ptr<Buffer> buffer;
  int64_t offset = 0;
  std::span<std::byte> host;
};

// The device whose memory is the host's.
class HostDevice {
 public:
  enum class Weights {
    Repacked,  // Those that products read. The others stay in the file.
    InFile,    // None is copied, so that the system can drop and reread their pages.
    Resident,  // All are copied.
  };

  virtual ~HostDevice() = default;
  virtual void hold_weights(Weights how) = 0;  // Call it before any plan is compiled.
  // Some rows in the file's layout, from wherever the device holds them.
  virtual void read_rows(const Weight& weight, int64_t first, int64_t count, std::byte* target) = 0;
  // Nominal, and so the same in every run.
  virtual double flops_per_second() const = 0;
};

// A run of a plan's operators on one device.
struct Segment {
  Plan plan;
  std::vector<Transfer> received;  // Before the operators run.
  std::vector<Transfer> sent;      // After them.
  // Matrices that the device does not keep: each run fetches them from `lender` as it reaches them.
  std::set<const HostTensor*> borrowed;
  HostDevice* lender = nullptr;
};

// A device with memory of its own, across a bus.
class DiscreteDevice {
 public:
  virtual ~DiscreteDevice() = default;

  // What it takes to keep these of the operator's weights.
  virtual int64_t weight_bytes(const Op& op, std::span<const Weight> weights) const = 0;
  // The most that the operator needs while it runs, beside its operands.
  virtual int64_t workspace_bytes(const Op& op) const = 0;
  virtual bool can_borrow_weights(const Op& op) const = 0;
  // The rate at which it borrows, by the class of its bus, and so the same in every run.
  virtual double bus_bytes_per_second() = 0;

  // Host memory that every device of this back end reaches directly.
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  // The transfers are of pinned memory. If there are any, a run returns only when they are done.
  virtual std::unique_ptr<Program> compile_segment(const Segment& segment, Selector& selector) = 0;
};

}  // namespace temper
