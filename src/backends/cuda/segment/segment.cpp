#include "backends/cuda/segment/segment.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/latent/expanded.h"
#include "backends/cuda/linear/format_kernels.h"
#include "backends/cuda/segment/params.h"
#include "backends/cuda/weights/packing.h"
#include "core/math.h"
#include "ops/attention.h"
#include "ops/experts.h"
#include "ops/gather.h"
#include "ops/latent.h"
#include "ops/linear.h"

namespace temper::cuda {
namespace {

// The driver takes larger blocks from whole pages, and packs the smaller ones together.
int64_t allocated_bytes(int64_t bytes) { return round_up(bytes, bytes > (1 << 20) ? 2 << 20 : 512); }

}  // namespace

void record_transfers(Builder& builder, std::span<const Transfer> transfers, Direction direction) {
  while (!transfers.empty()) {
    const size_t count = std::min<size_t>(transfers.size(), kMaxTransfers);
    TransferParams params{};
    int64_t longest = 0;
    for (size_t i = 0; i < count; ++i) {
      std::byte* own = dynamic_cast<const DeviceBuffer&>(*transfers[i].buffer).data() + transfers[i].offset;
      std::byte* host = transfers[i].host.data();
      const int64_t words = std::ssize(transfers[i].host) / 16;
      params.runs[i] = {direction == Direction::Send ? own : host, direction == Direction::Send ? host : own, words};
      longest = std::max(longest, words);
    }
    builder.launch(transfer_kernel(),
                   {blocks(ceil_div(longest, kTransferWords * kTransferThreads), count), kTransferThreads}, params);
    transfers = transfers.subspan(count);
  }
}

// Each generation of PCIe, and each doubling of its lanes, doubles the rate. So a rough timing tells the class.
double measure_bus(const std::shared_ptr<const Gpu>& gpu) {
  constexpr int64_t kBytes = 16 << 20;
  constexpr double kThirdGeneration = 12.5e9;  // On 16 lanes.
  constexpr double kBorrowingShare = 0.5;      // The bus waits for the host to copy, and for the GPU to multiply.
  const std::shared_ptr<std::byte> source = allocate_pinned(*gpu, kBytes);
  const std::shared_ptr<DeviceBuffer> target = DeviceBuffer::allocate(gpu, kBytes);
  double rate = 0;
  for (int round = 0; round < 4; ++round) {
    rate = std::max(rate, kBytes / time_on_device(*gpu, [&] { target->write(0, {source.get(), kBytes}); }));
  }
  return kBorrowingShare * kThirdGeneration * std::exp2(std::round(std::log2(rate / kThirdGeneration)));
}

bool can_borrow_weights(const Op& op) { return op.is<Linear>() || op.is<ExpertsUp>() || op.is<ExpertsDown>(); }

// An operator's matrices of one format and width are tiled together.
int64_t weight_bytes(const Op& op, std::span<const Weight> weights) {
  std::map<std::pair<DType, int64_t>, int64_t> stacked_rows;
  int64_t bytes = 0;
  for (const Weight& weight : weights) {
    if (op.is<HeadLinear>()) {
      bytes += allocated_bytes(size_bytes(DType::F16, weight->shape.elements()));
    } else if (weight->shape.rank() > 1 && (can_borrow_weights(op) || op.is<Gather>())) {
      stacked_rows[{weight->dtype, weight->shape.columns()}] += weight->shape.rows();
    } else {
      bytes += allocated_bytes(std::ssize(weight->bytes));
    }
  }
  for (const auto& [kind, rows] : stacked_rows) {
    const PackedMatrix shape = packed_shape(kind.first, rows, kind.second);
    const FormatKernels& format = format_kernels(kind.first);
    bytes +=
        allocated_bytes(int64_t{shape.row_tiles} * shape.column_tiles * format.tile_bytes + (format.shrinks ? 4 : 0));
  }
  return bytes;
}

int64_t workspace_bytes(const Op& op) {
  constexpr int64_t kFixedBytes = 128 << 20;  // Kernels' code, graphs and the uploader's slab.
  constexpr int64_t kSlabBytes = 256 << 20;   // Of expanded weights, or of attention's partial sums.
  int64_t sums = 0;
  // A gate and an up matrix that differ in format are multiplied apart.
  if (op.is<Linear>() && op.as<Linear>().gated) {
    const auto& linear = op.as<Linear>();
    if (linear.projections[0].weight.dtype != linear.projections[1].weight.dtype) sums = 2 * linear.out.bytes();
  }
  if (op.is<ExpertsUp>() && op.as<ExpertsUp>().gate.dtype() != op.as<ExpertsUp>().up.dtype()) {
    sums = 2 * op.as<ExpertsUp>().out.bytes();
  }
  if (op.is<ExpertsDown>()) sums = op.as<ExpertsDown>().picks.columns() * op.as<ExpertsDown>().out.bytes() / 2;
  const bool may_expand = op.is<Attention>() && !op.is_decode() && op.as<Attention>().cache.is_latent();
  return kFixedBytes + std::max(kSlabBytes, sums) + (may_expand ? kMaxExpandedBytes : 0);
}

}  // namespace temper::cuda
