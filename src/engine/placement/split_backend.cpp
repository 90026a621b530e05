#include "engine/placement/split_backend.h"

#include <algorithm>

#include "core/log.h"
#include "core/math.h"
#include "engine/placement/cut.h"
#include "engine/placement/layer_memory.h"
#include "engine/placement/spread_buffer.h"

namespace temper {

namespace {

// A device's part of an exchange never nears this, and addresses are free.
constexpr int64_t kExchangeAddresses = int64_t{1} << 35;

struct UntimedProgram : Program {
  double timed_run() override { fail("a plan on several devices has no one device's time"); }
};

// For back ends that give no better way to move a segment's tensors.
class CopyingProgram final : public UntimedProgram {
 public:
  CopyingProgram(const Segment& segment, std::unique_ptr<Program> inner)
      : received_(segment.received), sent_(segment.sent), inner_(std::move(inner)) {}

  void run() override {
    for (const Transfer& transfer : received_) transfer.buffer->write(transfer.offset, transfer.host);
    inner_->run();
    for (const Transfer& transfer : sent_) transfer.buffer->read(transfer.offset, transfer.host);
  }

 private:
  std::vector<Transfer> received_;
  std::vector<Transfer> sent_;
  std::unique_ptr<Program> inner_;
};

struct SplitProgram final : UntimedProgram {
  struct Result {
    std::shared_ptr<SpreadBuffer> buffer;
    int64_t offset;
    int64_t bytes;
  };

  struct Step {
    int device;
    std::unique_ptr<Program> program;
    std::vector<Result> results;  // What it writes of the caller's memory.
  };

  void run() override {
    for (const Step& step : steps) {
      step.program->run();
      for (const Result& result : step.results) result.buffer->publish(step.device, result.offset, result.bytes);
    }
  }

  std::shared_ptr<std::byte> staging;
  std::vector<Step> steps;
};

std::shared_ptr<SpreadBuffer> spread(const PlanTensor& tensor) {
  auto buffer = std::dynamic_pointer_cast<SpreadBuffer>(tensor.buffer);
  TEMPER_ASSERT(buffer != nullptr);
  return buffer;
}

int64_t bytes_of(const PlanTensor& tensor) { return size_bytes(tensor.dtype, tensor.shape.elements()); }

class SplitBackend final : public LayeredBackend {
 public:
  SplitBackend(std::shared_ptr<DeviceSet> devices, DeviceMap placement, int main, std::vector<double> read_shares)
      : devices_(std::move(devices)),
        placement_(std::move(placement)),
        main_(main),
        read_shares_(std::move(read_shares)) {}

  const DeviceInfo& device() const override { return backend(main_).device(); }
  int64_t free_memory_bytes() const override { return backend(main_).free_memory_bytes(); }

  // The devices read in turn.
  Limits measure_limits() override {
    Limits limits = backend(main_).measure_limits();
    double seconds_a_byte = 0;
    for (int device = 0; device < std::ssize(read_shares_); ++device) {
      if (read_shares_[device] == 0) continue;
      const Limits own = device == main_ ? limits : backend(device).measure_limits();
      seconds_a_byte += read_shares_[device] / own.read_bytes_per_second;
    }
    limits.read_bytes_per_second = 1 / seconds_a_byte;
    return limits;
  }

  std::shared_ptr<Buffer> allocate(int64_t bytes) override {
    std::shared_ptr<Buffer> buffer = reserve(bytes);
    buffer->commit(bytes);
    return buffer;
  }

  std::shared_ptr<Buffer> reserve(int64_t bytes) override {
    return std::make_shared<SpreadBuffer>(devices_, placement_.output(), bytes);
  }

  std::shared_ptr<Buffer> reserve_for_layer(int64_t layer, int64_t bytes) override {
    return std::make_shared<SpreadBuffer>(devices_, placement_.device_of_layer(layer), bytes, layer);
  }

  // A row of padding costs the host as much as a real one, which is far more than compiling does.
  int64_t padded_rows(int64_t rows, RowKind kind) const override {
    constexpr double kNoticeable = 0.01;
    return read_shares_[kHost] > kNoticeable ? rows : backend(main_).padded_rows(rows, kind);
  }

  std::unique_ptr<Program> compile(const Plan& plan, Selector& selector) override {
    const std::vector<Site> sites = assign_sites(plan, placement_, *devices_, [](const Buffer& buffer) {
      return dynamic_cast<const SpreadBuffer&>(buffer).layer();
    });
    const Cut cut(plan, sites);
    log_debug("{} segments, and {} operators that borrow the host's weights", cut.parts.size(),
              std::ranges::count(sites, true, &Site::borrows));
    auto program = std::make_unique<SplitProgram>();
    program->staging = staging(cut.staging.bytes);
    for (const Cut::Part& part : cut.parts) {
      const Segment segment = segment_of(plan, sites, cut, part, program->staging.get());
      program->steps.push_back({part.device, compile_on(part.device, segment, selector), results_of(plan, part)});
    }
    return program;
  }

 private:
  Backend& backend(int device) const { return *(*devices_)[device].backend; }

  std::unique_ptr<Program> compile_on(int device, const Segment& segment, Selector& main_selector) const {
    Selector& selector = device == main_ ? main_selector : *(*devices_)[device].selector;
    if (DiscreteDevice* discrete = devices_->discrete(device)) return discrete->compile_segment(segment, selector);
    return std::make_unique<CopyingProgram>(segment, backend(device).compile(segment.plan, selector));
  }

  // Operators name tensors by index, so the segment's plan has the same indices, with blanks for those it does not use.
  Segment segment_of(const Plan& plan, std::span<const Site> sites, const Cut& cut, const Cut::Part& part,
                     std::byte* staging) {
    Segment segment{.plan = Plan(plan.row_kind())};
    std::set<int32_t> used;
    for (int index = part.first_op; index < part.end_op; ++index) {
      const Op& op = plan.ops()[index];
      segment.plan.append(op);
      const Operands operands = op.operands();
      for (const auto* values : {&operands.reads, &operands.writes}) {
        for (const Value& value : *values) {
          if (value) used.insert(value.tensor);
        }
      }
      if (!sites[index].borrows) continue;
      segment.lender = devices_->host();
      for (const Weight& weight : weights_of(plan, op)) segment.borrowed.insert(weight.get());
    }

    const auto place_of = [&](int32_t tensor) {
      const ScratchLayout& layout = cut.exchanges.at(part.device);
      return Transfer{.buffer = exchange(part.device, layout.bytes), .offset = layout.offsets[tensor]};
    };
    for (const int32_t index : used) {
      while (std::ssize(segment.plan.tensors()) < index) segment.plan.scratch(DType::F32, {0});
      const PlanTensor& tensor = plan.tensors()[index];
      if (tensor.weight) {
        segment.plan.weight(tensor.weight);
      } else if (tensor.buffer) {
        segment.plan.bind(spread(tensor)->on(part.device), tensor.offset_bytes, tensor.dtype, tensor.shape);
      } else if (cut.is_exchanged[index]) {
        const Transfer place = place_of(index);
        segment.plan.bind(place.buffer, place.offset, tensor.dtype, tensor.shape);
      } else {
        segment.plan.scratch(tensor.dtype, tensor.shape);
      }
    }

    const auto transfer_of = [&](int32_t tensor) {
      Transfer transfer = place_of(tensor);
      transfer.host = {staging + cut.staging.offsets[tensor], round_up<size_t>(bytes_of(plan.tensors()[tensor]), 16)};
      return transfer;
    };
    std::ranges::transform(part.received, std::back_inserter(segment.received), transfer_of);
    std::ranges::transform(part.sent, std::back_inserter(segment.sent), transfer_of);
    return segment;
  }

  static std::vector<SplitProgram::Result> results_of(const Plan& plan, const Cut::Part& part) {
    std::vector<SplitProgram::Result> results;
    for (const Op& op : plan.ops().subspan(part.first_op, part.end_op - part.first_op)) {
      for (const Value& value : op.operands().writes) {
        if (!value || !plan.tensor(value).buffer) continue;
        const PlanTensor& tensor = plan.tensor(value);
        if (!spread(tensor)->layer()) results.push_back({spread(tensor), tensor.offset_bytes, bytes_of(tensor)});
      }
    }
    return results;
  }

  // Programs share it, and it grows in place.
  std::shared_ptr<Buffer> exchange(int device, int64_t bytes) {
    std::shared_ptr<Buffer>& buffer = exchanges_[device];
    if (!buffer) buffer = backend(device).reserve(kExchangeAddresses);
    buffer->commit(bytes);
    return buffer;
  }

  // Programs share it. One that needs more gets a larger block, and those before it keep the old one.
  std::shared_ptr<std::byte> staging(int64_t bytes) {
    if (staging_ && bytes <= staging_bytes_) return staging_;
    const int64_t size = std::max({bytes, 2 * staging_bytes_, int64_t{1} << 20});
    if (DiscreteDevice* discrete = devices_->discrete(main_)) {
      staging_ = discrete->allocate_pinned(size);
    } else {
      const auto block = std::make_shared<std::vector<std::byte>>(size);
      staging_ = {block, block->data()};
    }
    staging_bytes_ = size;
    return staging_;
  }

  std::shared_ptr<DeviceSet> devices_;
  DeviceMap placement_;
  int main_;
  std::vector<double> read_shares_;
  std::map<int, std::shared_ptr<Buffer>> exchanges_;
  std::shared_ptr<std::byte> staging_;
  int64_t staging_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_split_backend(std::shared_ptr<DeviceSet> devices, DeviceMap placement, int main,
                                            std::vector<double> read_shares) {
  return std::make_unique<SplitBackend>(std::move(devices), std::move(placement), main, std::move(read_shares));
}

}  // namespace temper
