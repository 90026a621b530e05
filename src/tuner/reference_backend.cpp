#include "tuner/reference_backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "core/log.h"
#include "dispatch/scratch.h"

namespace temper {
namespace {

// Anonymous pages: zeroed, and backed only once they are touched.
class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(int64_t bytes) : size_(bytes) {
    void* pages = mmap(nullptr, size_ + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw OutOfMemory(fmt::format("reference: cannot allocate {}", format_bytes(bytes)));
    data_ = static_cast<std::byte*>(pages);
  }
  ~HostBuffer() override { munmap(data_, size_ + 1); }

  int64_t size() const override { return size_; }
  void write(int64_t offset, std::span<const std::byte> source) override {
    std::ranges::copy(source, at(offset, std::ssize(source)));
  }
  void read(int64_t offset, std::span<std::byte> target) override {
    std::copy_n(at(offset, std::ssize(target)), target.size(), target.begin());
  }
  void commit(int64_t) override {}

  std::byte* at(int64_t offset, int64_t bytes = 0) {
    TEMPER_ASSERT(offset >= 0 && offset + bytes <= size_);
    return data_ + offset;
  }

 private:
  int64_t size_;
  std::byte* data_;
};

std::vector<std::byte*> bound_addresses(const Plan& plan) {
  std::vector<std::byte*> addresses;
  for (const PlanTensor& tensor : plan.tensors()) {
    addresses.push_back(tensor.buffer ? dynamic_cast<HostBuffer&>(*tensor.buffer).at(tensor.offset_bytes) : nullptr);
  }
  return addresses;
}

class ReferenceProgram final : public Program {
 public:
  explicit ReferenceProgram(const Plan& plan) : plan_(plan), layout_(lay_out_scratch(scratch_lifetimes(plan))) {}

  void run() override {
    HostBuffer scratch(layout_.bytes);
    std::vector<std::byte*> storage = bound_addresses(plan_);
    for (size_t i = 0; i < storage.size(); ++i) {
      if (plan_.tensors()[i].storage == Storage::Scratch) storage[i] = scratch.at(layout_.offsets[i]);
    }
    ReferenceMemory memory(plan_, std::move(storage));
    for (const Op& op : plan_.ops()) op.reference(memory);
  }

  double timed_run() override {
    const auto start = std::chrono::steady_clock::now();
    run();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

 private:
  Plan plan_;
  ScratchLayout layout_;
};

class ReferenceBackend final : public Backend {
 public:
  const DeviceInfo& device() const override { return device_; }
  int64_t free_memory_bytes() const override { return device_.memory_bytes; }
  Limits measure_limits() override { return {}; }
  std::shared_ptr<Buffer> allocate(int64_t bytes) override { return std::make_shared<HostBuffer>(bytes); }
  std::shared_ptr<Buffer> reserve(int64_t bytes) override { return allocate(bytes); }
  int64_t padded_rows(int64_t rows, RowKind) const override { return rows; }
  std::unique_ptr<Program> compile(const Plan& plan, Selector&) override {
    return std::make_unique<ReferenceProgram>(plan);
  }

 private:
  DeviceInfo device_ = reference_device();
};

}  // namespace

DeviceInfo reference_device() {
  return {.id = "reference",
          .description = "Double-precision reference",
          .family = "reference",
          .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
          .preference = -100};
}

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

ReferenceMemory view_of(const Plan& plan) { return {plan, bound_addresses(plan)}; }

}  // namespace temper
