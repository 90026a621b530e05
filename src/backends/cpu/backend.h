#pragma once

#include "backends/cpu/builder.h"
#include "dispatch/devices.h"
#include "dispatch/registry.h"

namespace temper::cpu {

DeviceInfo describe_device(const Kernels& kernels);

class CpuBackend final : public Backend, public HostDevice {
 public:
  explicit CpuBackend(const DeviceOptions& options);

  const DeviceInfo& device() const override { return device_; }
  int64_t free_memory_bytes() const override;
  Limits measure_limits() override;
  std::shared_ptr<Buffer> allocate(int64_t bytes) override;
  std::shared_ptr<Buffer> reserve(int64_t bytes) override;
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }
  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override;

  void hold_weights(Weights how) override { runtime_.holding = how; }
  void read_rows(const Weight& weight, int64_t first, int64_t count, std::byte* target) override;
  double flops_per_second() const override;

 private:
  Runtime runtime_;
  DeviceInfo device_;
  Registry<Builder> registry_{"cpu"};
};

}  // namespace temper::cpu
