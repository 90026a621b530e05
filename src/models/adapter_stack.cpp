#include "models/adapter_stack.h"

#include <algorithm>

#include "core/math.h"
#include "files/file_io.h"

namespace temper {
namespace {

// The embedding's ranks are the inputs of a product, and kernels load those many at a time.
constexpr int64_t kEmbeddingRankStep = 32;

Weight zeros(DType dtype, const Shape& shape) {
  return make_weight("zeros", dtype, shape, std::vector<std::byte>(size_bytes(dtype, shape.elements())));
}

Weight identity(int64_t size) {
  std::vector<float> values(size * size);
  for (int64_t i = 0; i < size; ++i) values[i * size + i] = 1;
  return make_weight("identity", {size, size}, values);
}

Weight as_f32(const Weight& weight) { return make_weight(weight->name, weight->shape, floats_of(*weight)); }

}  // namespace

AdapterStack::Pieces AdapterStack::take(std::string_view name, std::vector<GainColumn>& columns) {
  Pieces pieces;
  for (int index = 0; index < std::ssize(adapters_); ++index) {
    const auto found = adapters_[index].matrices.find(name);
    if (found == adapters_[index].matrices.end()) continue;
    const Factors& factors = found->second;
    taken_.insert(&factors);
    pieces.downs.push_back(factors.down);
    pieces.ups.push_back(factors.up);
    columns.insert(columns.end(), factors.rank(), {.adapter = index, .gain = static_cast<float>(factors.gain)});
  }
  return pieces;
}

int64_t AdapterStack::place(std::span<const GainColumn> columns) {
  const int64_t first = std::ranges::search(columns_, columns).begin() - columns_.begin();
  if (first == std::ssize(columns_)) columns_.insert(columns_.end(), columns.begin(), columns.end());
  return first;
}

// No value is rounded: pieces that differ in type, or are quantized, become F32.
Weight AdapterStack::join(std::span<const Weight> pieces, int axis) {
  const HostTensor& first = *pieces.front();
  const bool alike = std::ranges::all_of(pieces, [&](const Weight& piece) { return piece->dtype == first.dtype; });
  const DType dtype = alike && is_float(first.dtype) ? first.dtype : DType::F32;
  int64_t rank = 0;
  for (const Weight& piece : pieces) rank += piece->shape[axis];
  const Shape shape = axis == 0 ? Shape{rank, first.shape[1]} : Shape{first.shape[0], rank};
  bytes_ += size_bytes(dtype, shape.elements());
  if (pieces.size() == 1 && dtype == first.dtype) return pieces.front();

  // Along axis 0 a piece is one run of bytes, and along axis 1 a run in each row.
  const int64_t runs = axis == 0 ? 1 : shape[0];
  std::vector<std::byte> bytes(size_bytes(dtype, shape.elements()));
  std::byte* start = bytes.data();
  for (const Weight& piece : pieces) {
    const Weight source = piece->dtype == dtype ? piece : as_f32(piece);
    const int64_t run_bytes = std::ssize(source->bytes) / runs;
    for (int64_t run = 0; run < runs; ++run) {
      std::copy_n(source->bytes.data() + run * run_bytes, run_bytes, start + run * (std::ssize(bytes) / runs));
    }
    start += run_bytes;
    piece->release_pages(piece->bytes);
  }
  return make_weight(first.name, dtype, shape, std::move(bytes));
}

Dense AdapterStack::dense(std::vector<Dense::Part> parts) {
  std::vector<GainColumn> columns;
  for (Dense::Part& part : parts) {
    const auto [downs, ups] = take(part.name, columns);
    if (downs.empty()) continue;
    part.down = join(downs, 0);
    part.up = join(ups, 1);
  }
  return {.parts = std::move(parts), .first_gain = place(columns)};
}

Embedding AdapterStack::embedding(const Weight& table) {
  std::vector<GainColumn> columns;
  auto [downs, ups] = take(kEmbeddingName, columns);
  if (downs.empty()) return {.table = table};

  const int64_t width = table->shape[1];
  const int64_t rank = round_up(std::ssize(columns), kEmbeddingRankStep);
  if (const int64_t padding = rank - std::ssize(columns); padding > 0) {
    downs.push_back(zeros(downs.front()->dtype, {table->shape[0], padding}));
    ups.push_back(zeros(ups.front()->dtype, {width, padding}));
    columns.resize(rank);
  }
  const Dense::Part widening{.weight = zeros(DType::F16, {width, rank}), .down = identity(rank), .up = join(ups, 1)};
  return {.table = table, .narrow_table = join(downs, 1), .widening = {{widening}, place(columns)}};
}

void AdapterStack::refuse_leftovers() const {
  for (const Adapter& adapter : adapters_) {
    for (const auto& [name, factors] : adapter.matrices) {
      require(taken_.contains(&factors), "{} changes tensor {}, which cannot take an adapter", adapter.path,
              quote(name));
    }
  }
}

}  // namespace temper
