#include "api/ops_device.h"

#include <algorithm>
#include <cstdlib>

#include "dispatch/registry.h"
#include "engine/loading/tuning_tables.h"

namespace temper::api {
namespace {

constexpr size_t kMaxCompiledCalls = 2048;
constexpr int64_t kMaxReach = int64_t{1} << 48;  // In elements: of a tensor, and along any one of its axes.

// What a device cannot do is the caller's fault, and any other failure of it is not.
template <class Body>
decltype(auto) refusing_unsupported(Body body) {
  try {
    return body();
  } catch (const Unsupported& error) {
    throw InvalidArgument(error.what());
  }
}

// A sufficient test, which every slice and permutation of a dense tensor passes.
bool has_distinct_elements(const Argument& argument) {
  for (int axis = 0; axis < argument.shape.rank(); ++axis) {
    const int64_t stride = std::abs(argument.strides[axis]);
    int64_t inner_reach = 0;
    for (int other = 0; other < argument.shape.rank(); ++other) {
      const int64_t other_stride = std::abs(argument.strides[other]);
      if (other != axis && other_stride <= stride) inner_reach += (argument.shape[other] - 1) * other_stride;
    }
    if (argument.shape[axis] > 1 && stride <= inner_reach) return false;
  }
  return true;
}

}  // namespace

OpsDevice::OpsDevice(std::string_view name, int threads)
    : name_(name),
      device_(refusing_unsupported([&] { return open_direct_device(name, threads); })),
      selector_(std::string(device_->family()), device_->threads()) {
  add_tuning_tables(selector_, std::string(device_->family()), {});
}

void OpsDevice::admit(const Weight& matrix) {
  const Argument x{.shape = {matrix->shape.columns()}, .strides = {1}};
  const Argument out{.index = 1, .shape = {matrix->shape.rows()}, .strides = {1}};
  const std::scoped_lock lock(mutex_);
  compile(plan_call(*device_, QuantizedMatmulCall{x, matrix}, {out}), nullptr);
}

void OpsDevice::dismiss(Weight matrix) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(compiled_, [&](const auto& entry) { return entry.second.matrix == matrix.get(); });
  matrix.reset();
  device_->drop_unused_weights();
}

std::unique_ptr<CompiledCall> OpsDevice::compile(const Ways& ways, void* stream) {
  for (const Call& way : ways) {
    try {
      return device_->compile(way, selector_, stream);
    } catch (const Unsupported& error) {
      if (&way == &ways.back()) throw InvalidArgument(error.what());
    }
  }
  throw std::logic_error("a call has no way");
}

// Dropping a call waits for the device, so the older half goes at once.
void OpsDevice::make_room() {
  if (compiled_.size() < kMaxCompiledCalls) return;
  std::vector<uint64_t> uses;
  uses.reserve(compiled_.size());
  for (const auto& [key, compiled] : compiled_) uses.push_back(compiled.last_use);
  const auto median = uses.begin() + kMaxCompiledCalls / 2;
  std::ranges::nth_element(uses, median);
  std::erase_if(compiled_, [&](const auto& entry) { return entry.second.last_use < *median; });
  device_->drop_unused_weights();
}

Invocation::Invocation(OpsDevice& owner, std::string_view op, void* stream)
    : owner_(owner), lock_(owner.mutex_), op_(op), stream_(stream) {
  owner_.key_.assign(op).push_back(' ');
  option(refusing_unsupported([&] { return owner_.device_->identify(stream); }));
}

const Argument& Invocation::input(const char* name, const temper_tensor* tensor) {
  require_argument(tensor != nullptr, "{}: {} is null", op_, name);
  const auto [data, dtype, rank, extents, strides] = *tensor;
  require_argument(dtype == TEMPER_F32 || dtype == TEMPER_F16 || dtype == TEMPER_BF16 || dtype == TEMPER_I32,
                   "{}: {} has the unknown type {}", op_, name, dtype);
  require_argument(rank >= 0 && rank <= Shape::kMaxRank, "{}: {} has {} axes; the most is {}", op_, name, rank,
                   Shape::kMaxRank);
  require_argument(extents != nullptr || rank == 0, "{}: the shape of {} is null", op_, name);
  for (int64_t axis = 0, room = kMaxReach; axis < rank; room /= extents[axis++]) {
    require_argument(extents[axis] > 0, "{}: {} has {} elements along axis {}; it must not be empty", op_, name,
                     extents[axis], axis);
    require_argument(extents[axis] <= room, "{}: {} has more than {} elements", op_, name, kMaxReach);
  }
  const auto address = reinterpret_cast<uintptr_t>(data);
  Argument& argument = arguments_.at(count_) = {.index = count_,
                                                .dtype = option(static_cast<DType>(dtype)),
                                                .shape = Shape(std::span(extents, option(rank))),
                                                .is_aligned = option(address % Argument::kAlignmentBytes == 0)};
  const int element_bytes = info(argument.dtype).block_bytes;
  require_argument(data != nullptr, "{}: the data of {} is null", op_, name);
  require_argument(address % element_bytes == 0, "{}: {} is not aligned to its elements", op_, name);
  require_argument(owner_.device_->may_own(data), "{}: {} is not in the memory of {}", op_, name, owner_.name_);

  if (strides == nullptr) argument.strides = row_major_strides(argument.shape);
  Extent extent{address, address + element_bytes};
  for (int axis = 0; axis < rank; ++axis) {
    int64_t& stride = argument.strides[axis];
    if (strides != nullptr) stride = strides[axis];
    if (option(extents[axis]) == 1) stride = 0;
    const int64_t most = kMaxReach / extents[axis];
    require_argument(-most <= stride && stride <= most, "{}: {} has a stride of {}", op_, name, stride);
    (stride < 0 ? extent.first : extent.end) += (extents[axis] - 1) * option(stride) * element_bytes;
  }
  extents_[count_] = extent;
  addresses_[count_++] = static_cast<std::byte*>(data);
  return argument;
}

Result Invocation::output(const temper_tensor* tensor) {
  const Argument& out = input("out", tensor);
  require_argument(has_distinct_elements(out), "{}: the strides of out make its elements overlap", op_);
  const Extent own = extents_[out.index];
  const auto meets = [&](const Extent& other) { return other.first < own.end && own.first < other.end; };
  return {out, option(std::any_of(extents_.begin(), extents_.begin() + out.index, meets))};
}

}  // namespace temper::api
