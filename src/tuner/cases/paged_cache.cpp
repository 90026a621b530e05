#include "tuner/cases/paged_cache.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/half.h"
#include "core/math.h"
#include "ops/latent.h"

namespace temper {
namespace {

constexpr int kBlockElements = 32;  // In every KV format.

// A block's scale comes from its extremes, so each block holds them. Its other codes lie strictly inside.
struct Codes {
  int low;
  int high;
  bool holds_high;
};

Codes codes_of(DType dtype) {
  if (dtype == DType::Q8_0) return {-127, 127, false};
  const int half = dtype == DType::Q5_0 || dtype == DType::Q5_1 ? 16 : 8;
  const bool has_offset = dtype == DType::Q4_1 || dtype == DType::Q5_1;
  return {-half, has_offset ? half - 1 : half, has_offset};
}

}  // namespace

std::string HeadShape::str() const {
  return fmt::format("{}/{} heads={}/{} dim={}/{}", name_of(key_type), latent ? "latent" : name_of(value_type), heads,
                     kv_heads, key_dim, value_dim);
}

PagedCache::PagedCache(Workload& workload, const HeadShape& shape, std::span<const SequenceShape> sequences,
                       int unused_pages) {
  int32_t first_row = 0;
  int32_t pages = 0;
  for (const auto& [rows, kv_length] : sequences) {
    spans_.push_back({.first_row = first_row, .row_count = rows, .kv_length = kv_length, .first_page = pages});
    first_row += rows;
    pages += ceil_div(kv_length, kPageTokens);
  }
  pages_ = workload.random().permutation(pages + 2);
  for (int32_t& page : pages_) page += unused_pages;
  const int64_t total = unused_pages + std::ssize(pages_);
  pages_.resize(pages);
  const Value keys = workload.cache(shape.key_type, {total, shape.kv_heads, kPageTokens, shape.key_dim});
  cache_ = shape.latent
               ? latent_cache(keys, shape.value_dim)
               : KvCache{keys, workload.cache(shape.value_type, {total, shape.kv_heads, kPageTokens, shape.value_dim})};
}

int32_t PagedCache::slot(size_t sequence, int position) const {
  return pages_[spans_[sequence].first_page + position / kPageTokens] * kPageTokens + position % kPageTokens;
}

std::vector<int32_t> PagedCache::all_slots() const {
  std::vector<int32_t> slots;
  for (size_t sequence = 0; sequence < spans_.size(); ++sequence) {
    for (int position = 0; position < spans_[sequence].kv_length; ++position) slots.push_back(slot(sequence, position));
  }
  return slots;
}

RaggedBatch PagedCache::batch(Workload& workload, bool slack, int64_t least_bound) const {
  std::vector<SequenceSpan> spans = spans_;
  if (slack) spans.push_back({});
  const uint32_t longest = std::ranges::max(spans, {}, &SequenceSpan::kv_length).kv_length;
  std::vector<int32_t> pages = pages_;
  pages.resize(std::max<size_t>(pages.size(), ceil_div(least_bound, kPageTokens)));
  return {.sequences = workload.records(spans),
          .pages = workload.records(pages),
          .max_sequence_rows = std::ranges::max(spans, {}, &SequenceSpan::row_count).row_count,
          .max_kv_length = std::max<int64_t>(slack ? 2 * std::bit_ceil(longest) : longest, least_bound)};
}

RaggedBatch PagedCache::batch_of_one(Workload& workload, size_t sequence, int position) const {
  const SequenceSpan span{.row_count = 1, .kv_length = position + 1, .first_page = spans_[sequence].first_page};
  return {.sequences = workload.records(std::vector{span}),
          .pages = workload.records(pages_),
          .max_sequence_rows = 1,
          .max_kv_length = span.kv_length};
}

std::vector<float> storable_values(Random& random, DType dtype, int64_t count, float jitter) {
  if (is_float(dtype)) {
    std::vector<float> values = random.bell(count);
    if (jitter > 0) return values;
    for (float& value : values) value = bf16_to_float(float_to_bf16(value));
    return values;
  }
  const auto [low, high, holds_high] = codes_of(dtype);
  const float unit = 0.25F / std::bit_ceil(static_cast<uint32_t>(-low));
  std::vector<float> values(count);
  for (int64_t first = 0; first < count; first += kBlockElements) {
    const std::span<float> block = std::span(values).subspan(first, kBlockElements);
    const float step =
        unit * (5 + random.below(4)) * (random.below(2) == 0 ? 1 : -1);  // Few bits: products stay exact.
    for (float& value : block)
      value = step * (low + 1 + random.below(high - low - 1) + random.between(-jitter, jitter));
    const int lowest_at = random.below(kBlockElements);
    block[lowest_at] = step * low;
    if (holds_high) block[(lowest_at + 1 + random.below(kBlockElements - 1)) % kBlockElements] = step * high;
  }
  return values;
}

// The values have mean 0, so the noise of their weighted sum keeps in step with the size of that sum.
std::vector<double> attention_tolerances(const Attention& op, const ReferenceMemory& memory, int64_t rows,
                                         double error) {
  std::vector<double> tolerances = memory.all(op.out);
  const int64_t used = rows * op.out.columns();
  for (int64_t first = 0; first < used; first += op.cache.value_dim()) {
    const std::span<double> head = std::span(tolerances).subspan(first, op.cache.value_dim());
    std::ranges::fill(head, kNoiseDeviations * error * root_mean_square(head));
  }
  std::fill(tolerances.begin() + used, tolerances.end(), std::numeric_limits<double>::infinity());
  return tolerances;
}

}  // namespace temper
