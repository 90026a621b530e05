#pragma once

#include <map>
#include <memory>
#include <optional>

#include "engine/placement/device_set.h"

namespace temper {

// A split back end's buffer. It has a copy on each device whose operators use it, and the copies are kept equal. Most
// are used by one device, and a layer's cache always is.
class SpreadBuffer final : public Buffer {
 public:
  // `home` holds it if the host uses it before any plan does.
  SpreadBuffer(std::shared_ptr<DeviceSet> devices, int home, int64_t bytes, std::optional<int64_t> layer = {})
      : devices_(std::move(devices)), home_(home), size_(bytes), layer_(layer) {}

  int64_t size() const override { return size_; }
  void write(int64_t offset, std::span<const std::byte> source) override;
  void read(int64_t offset, std::span<std::byte> target) override;
  void commit(int64_t bytes) override;

  std::optional<int64_t> layer() const { return layer_; }
  const std::shared_ptr<Buffer>& on(int device);
  // Gives the other copies what an operator has written to this device's.
  void publish(int device, int64_t offset, int64_t bytes);

 private:
  std::shared_ptr<DeviceSet> devices_;
  int home_;
  int64_t size_;
  std::optional<int64_t> layer_;
  int64_t committed_ = 0;
  std::map<int, std::shared_ptr<Buffer>> copies_;
};

}  // namespace temper
