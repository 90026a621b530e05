#pragma once

#include <optional>

#include "backends/cpu/builder.h"
#include "dispatch/devices.h"
#include "dispatch/registry.h"

namespace temper::cpu {

DeviceInfo describe_device(const Kernels& kernels);

class CpuBackend final : public Backend {
 public:
  // Weights are packed when all that a plan adds fit in `packing_budget` bytes: by default, in the free memory.
  explicit CpuBackend(const DeviceOptions& options, std::optional<int64_t> packing_budget = std::nullopt);

  const DeviceInfo& device() const override { return device_; }
  int64_t free_memory_bytes() const override;
  Limits measure_limits() override;
  std::shared_ptr<Buffer> allocate(int64_t bytes) override;
  std::shared_ptr<Buffer> reserve(int64_t bytes) override;
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }
  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override;

 private:
  bool can_pack(const Plan& plan);

  Runtime runtime_;
  DeviceInfo device_;
  Registry<Builder> registry_{"cpu"};
  std::optional<int64_t> packing_budget_;
};

}  // namespace temper::cpu
