// Launches and prices the kernels that go around latent attention.

#include "backends/cuda/latent/latent.h"

#include <algorithm>

#include "backends/cuda/attention/cache.h"
#include "backends/cuda/families.h"
#include "backends/cuda/latent/params.h"
#include "core/math.h"
#include "ops/latent.h"
#include "quant/codec.h"

namespace temper::cuda {
namespace {

int64_t store_blocks(const LatentStore& op, const Config& config) {
  return 1 + std::min(ceil_div(op.queries.columns(), kLatentStoreThreads * config[0]), kMaxGridYZ - 1);
}

// A thread's elements follow one another, and every block pays for the row's angles.
double store_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& store = op.as<LatentStore>();
  const int64_t waves = ceil_div(store.queries.rows() * store_blocks(store, config), 3 * gpu.multiprocessors);
  return static_cast<double>(waves) * (1.5 + 0.4 * config[0]);
}

void store_record(Builder& builder, const Op& op, const Config& config) {
  const auto& store = op.as<LatentStore>();
  builder.launch(latent_store_kernel(),
                 {blocks(store.queries.rows(), store_blocks(store, config)), kLatentStoreThreads},
                 LatentStoreParams{.queries = builder.activations(store.queries),
                                   .entries = builder.activations(store.entries),
                                   .out = builder.activations(store.out),
                                   .gain = builder.address<float>(store.gain),
                                   .frequencies = builder.address<float>(store.rope.frequencies),
                                   .positions = builder.address<int32_t>(store.positions),
                                   .slots = builder.address<int32_t>(store.slots),
                                   .slabs = latent_slabs(builder, store.cache),
                                   .heads = store.heads,
                                   .head_size = store.head_size(),
                                   .epsilon = store.epsilon,
                                   .magnitude = store.rope.magnitude,
                                   .adjacent_pairs = store.rope.pairing == RopePairing::Adjacent});
}

int64_t tile_groups(const HeadLinear& op) { return ceil_div(op.out.columns(), kHeadLinearWarps * kHeadLinearTile); }

bool product_legal(const Op& op, const Config& /*config*/) {
  const auto& product = op.as<HeadLinear>();
  return product.inputs() % kHeadLinearInputStep == 0 && product.inputs() <= kHeadLinearMaxInputs &&
         tile_groups(product) <= kMaxGridYZ;
}

// A block waits for its weights, and then for each eight rows in turn.
double product_estimate(const Gpu& gpu, const Op& op, const Config& config) {
  const auto& product = op.as<HeadLinear>();
  const int resident = product.inputs() > 128 ? 2 : 8;
  const int64_t waves =
      ceil_div(ceil_div(product.x.rows(), config[0]) * tile_groups(product), resident * gpu.multiprocessors);
  return static_cast<double>(waves) * (1.5 + 0.08 * config[0]);
}

void product_record(Builder& builder, const Op& op, const Config& config) {
  const auto& product = op.as<HeadLinear>();
  builder.launch(head_linear_kernel(product.inputs()),
                 {blocks(ceil_div(product.x.rows(), config[0]), tile_groups(product)), kHeadLinearWarps * kWarpLanes},
                 HeadLinearParams{.x = builder.half_activations(product.x),
                                  .out = builder.activations(product.out),
                                  .weights = as_halves(builder, product.weight),
                                  .rows = product.x.rows(),
                                  .block_rows = config[0],
                                  .heads = product.heads(),
                                  .outputs = product.outputs(),
                                  .inputs = product.inputs(),
                                  .kept = product.kept()});
}

}  // namespace

const uint16_t* as_halves(Builder& builder, const Value& matrices) {
  const Weight& weight = builder.plan().tensor(matrices).weight;
  if (!weight || weight->shape.elements() != matrices.shape.elements()) {
    throw Unsupported("head_linear: on CUDA the weight must be a whole constant");
  }
  return reinterpret_cast<const uint16_t*>(builder.packed({weight}, WeightLayout::Halves, [&] {
    std::vector<std::byte> halves(size_bytes(DType::F16, matrices.shape.elements()));
    std::vector<float> row(matrices.columns());
    for (int64_t index = 0; index < matrices.rows(); ++index) {
      decode(weight->dtype, weight->row(index), row);
      encode(DType::F16, row, halves.data() + size_bytes(DType::F16, index * matrices.columns()));
    }
    weight->release_pages(weight->bytes);
    std::shared_ptr<DeviceBuffer> copy = DeviceBuffer::allocate(builder.shared_gpu(), std::ssize(halves));
    copy->write(0, halves);
    return copy;
  }));
}

void add_latent(Kernels& kernels, const Gpu& gpu) {
  kernels.add({.op = LatentStore::kName,
               .name = "block",
               .parameters = {{"elements", {1, 2, 6}}},
               .estimate = std::bind_front(store_estimate, std::cref(gpu))},
              store_record);
  kernels.add({.op = HeadLinear::kName,
               .name = "warp",
               .parameters = {{"rows", {8, 32, 128}}},
               .legal = product_legal,
               .estimate = std::bind_front(product_estimate, std::cref(gpu))},
              product_record);
}

}  // namespace temper::cuda
