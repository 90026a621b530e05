// Prints what the kernels of TEMPER_ISA make of fixed inputs, a line for each case. Instruction sets with the same
// number of lanes have the same layouts, so their lines can be compared.

#include <cstdio>
#include <vector>

#include "backends/cpu/delta_kernels.h"
#include "backends/cpu/kernel_table.h"

namespace temper::cpu {

namespace TEMPER_ISA {
extern const Kernels kKernels;
}

namespace {

const Kernels& kernels = TEMPER_ISA::kKernels;

uint32_t random_bits() {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return state >> 32;
}

std::vector<float> random_floats(int count, float limit = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(static_cast<int32_t>(random_bits())) * 0x1p-31F * limit;
  return values;
}

// Any float that these are read as, of 16 bits or 32, is finite and below 2.
std::vector<std::byte> random_bytes(int count) {
  std::vector<std::byte> bytes(count);
  for (int i = 0; i < count; ++i) bytes[i] = static_cast<std::byte>(random_bits() & (i % 2 == 1 ? 0xBF : 0xFF));
  return bytes;
}

void print(const char* name, int variant, const float* values, int count) {
  std::printf("%s/%d", name, variant);
  for (int i = 0; i < count; ++i) std::printf(" %.9g", values[i]);
  std::puts("");
}

void print_products(const char* name, const Products& products, int row_bytes) {
  constexpr int kInputs = 512;
  constexpr int kPanels = 5;
  constexpr int kStride = 64;
  alignas(64) static std::byte activations[2 * kTileRows * kInputs * sizeof(float)];
  alignas(64) static std::byte workspace[kMaxExpandedBytes];
  const std::vector<std::byte> panels = random_bytes(kPanels * kernels.lanes * row_bytes);
  const std::vector<float> x = random_floats(2 * kTileRows * kInputs);
  for (const Product& product : {products.direct, products.tiled}) {
    const int blocks = kInputs / product.block_inputs;
    for (const int rows : {5, 6, 7}) {
      product.prepare(x.data(), kInputs, kTileRows, activations);
      product.prepare(&x[kTileRows * kInputs], kInputs, rows - kTileRows,
                      activations + kTileRows * blocks * product.activation_bytes);
      float sums[2 * kTileRows * kStride] = {};
      product.multiply({panels.data(), kernels.lanes * row_bytes, kPanels, blocks, activations, rows, sums, kStride, 0,
                        1024, workspace});
      for (int row = 0; row < rows; ++row) print(name, row, sums + row * kStride, kPanels * kernels.lanes);
    }
  }
}

void print_attention(DType dtype, float scale, bool expand) {
  constexpr int kDim = 96;
  constexpr int kPageBytes = 64 * kDim * 4;
  struct State {
    SoftmaxState softmax;
    float sums[kDim];
  };
  const std::vector<std::byte> cache = random_bytes(4 * kPageBytes);
  const std::vector<float> scaled = random_floats(7 * kDim, scale);
  const int32_t pages[] = {1, 0};
  for (const int count : {5, 6, 7}) {
    State states[7];
    AttentionQuery queries[7];
    for (int i = 0; i < count; ++i) queries[i] = {&scaled[i * kDim], 90 + i, nullptr, &states[i].softmax};
    std::vector<float> scores(count * 64);
    std::vector<float> expanded(64 * kDim);
    kernels.attend({.keys = {cache.data(), kPageBytes, dtype, kDim},
                    .values = {&cache[2 * kPageBytes], kPageBytes, dtype, kDim},
                    .pages = pages,
                    .first_page = 0,
                    .end_page = 2,
                    .queries = queries,
                    .query_count = count,
                    .window = count == 6 ? 50 : 0,
                    .softcap = count == 7 ? 2.0F : 0.0F,
                    .expand = expand,
                    .scores = scores.data(),
                    .expanded = expanded.data()});
    for (int i = 0; i < count; ++i) print("attention", static_cast<int>(dtype), states[i].sums, kDim);
  }
}

void print_delta_net() {
  constexpr int kDim = 32;
  std::vector<float> cells = random_floats(kDim * kDim);
  std::vector<float> copy(kDim * kDim);
  std::vector<float> heads = random_floats(kChunkRows * 5 * kDim, 0.3F);
  DeltaRow rows[kChunkRows];
  for (int i = 0; i < kChunkRows; ++i) {
    float* own = &heads[i * 5 * kDim];
    rows[i] = {own, own + kDim, own + 2 * kDim, 0.5F, 0.9F, own + 3 * kDim, own + 4 * kDim};
  }
  const DeltaMatrix matrix{cells.data(), kDim, kDim};
  kernels.delta->solve_chunk({.matrix = matrix, .rows = rows, .known = 3, .count = kChunkRows});
  print("chunk", 0, rows[kChunkRows - 1].read, kDim);
  kernels.delta->recur({.matrix = matrix, .copy = copy.data(), .rows = rows, .row_count = 2});
  print("recurrence", 0, rows[1].read, kDim);
}

void print_rows() {
  constexpr int kWidth = 101;
  const std::vector<float> x = random_floats(3 * kWidth, 4);
  float out[2 * kLogitChunk];
  kernels.normalise({x.data(), &x[kWidth], &x[2 * kWidth], out, kWidth, 1e-5F, true});
  print("norm", 0, out, kWidth);
  kernels.epilogue({.sums = x.data(), .up = &x[kWidth], .out = out, .rows = 1, .columns = kWidth});
  print("gate", 0, out, kWidth);

  uint16_t halves[16];
  kernels.narrow_to_f16(x.data(), 16, reinterpret_cast<std::byte*>(halves));
  for (int i = 0; i < 16; ++i) out[i] = halves[i];
  print("f16", 0, out, 16);

  float logits[2 * kLogitChunk];
  kernels.copy_logits(x.data(), kWidth, logits);
  kernels.chunk_maxima(logits, 2, out);
  print("maxima", 0, out, 2);
  kernels.exponentiate(logits, 2, 4, out);
  print("exp", 0, out, 2 * kLogitChunk);
}

void print_all() {
#define TEMPER_PRINT(name, id, weights, bytes)                    \
  if (const Products* products = kernels.products(DType::name)) { \
    print_products(#name, *products, 512 / (weights) * (bytes));  \
  }
  TEMPER_PRINT(F32, 0, 1, 4)
  TEMPER_PRINT(F16, 0, 1, 2)
  TEMPER_PRINT(BF16, 0, 1, 2)
  TEMPER_BLOCK_FORMATS(TEMPER_PRINT)
#undef TEMPER_PRINT
  for (const int weights : {16, 32}) print_products("decoded", *kernels.decoded(weights), 512 + 512 / weights * 4);

  print_attention(DType::F16, 0.5F, false);
  for (const DType dtype : {DType::F32, DType::F16, DType::BF16}) print_attention(dtype, 0.5F, true);
  for (const DType dtype : {DType::Q5_1, DType::Q5_0, DType::Q4_1, DType::Q4_0}) print_attention(dtype, 0.05F, true);
  print_attention(DType::Q8_0, 0.005F, true);
  print_delta_net();
  print_rows();
}

}  // namespace
}  // namespace temper::cpu

int main() { temper::cpu::print_all(); }
