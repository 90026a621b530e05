#include "tuner/stock.h"

#include <algorithm>
#include <cmath>

#include "core/math.h"
#include "quant/codec.h"
#include "tuner/random.h"

namespace temper {
namespace {

constexpr int64_t kPatternElements = 1 << 21;
constexpr int64_t kChunkBytes = 64 << 20;
constexpr int64_t kShelfBytes = 512 << 20;
constexpr int64_t kWeightPeriodBlocks = 65521;

}  // namespace

Pattern float_pattern(DType dtype, std::span<const float> values) {
  std::vector<std::byte> bytes(size_bytes(dtype, std::ssize(values)));
  encode(dtype, values, bytes.data());
  return std::make_shared<const std::vector<std::byte>>(std::move(bytes));
}

void fill(Buffer& buffer, const Pattern& pattern) {
  for (int64_t offset = 0; offset < buffer.size(); offset += std::ssize(*pattern)) {
    buffer.write(offset, std::span(*pattern).first(std::min<int64_t>(std::ssize(*pattern), buffer.size() - offset)));
  }
}

std::vector<std::byte> random_weight_bytes(DType dtype, int64_t elements, float deviation, uint64_t seed) {
  std::vector<std::byte> bytes(size_bytes(dtype, elements));
  const size_t period = std::min<size_t>(kWeightPeriodBlocks * info(dtype).block_bytes, bytes.size());
  fill_random_weights(dtype, std::span(bytes).first(period), deviation, seed);
  for (size_t offset = period; offset < bytes.size(); offset += period) {
    std::copy_n(bytes.data(), std::min(period, bytes.size() - offset), bytes.data() + offset);
  }
  return bytes;
}

Pattern Stock::pattern(DType dtype, float deviation) {
  Pattern& pattern = patterns_[{is_float(dtype) ? dtype : DType::Q8_0, deviation}];
  if (pattern) return pattern;
  Random random(patterns_.size());
  if (is_float(dtype)) return pattern = float_pattern(dtype, random.bell(kPatternElements, deviation));
  // As the high byte of an f16 scale, each of these means a magnitude between 2^-7 and 2^-3.
  std::vector<std::byte> bytes(kPatternElements);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>((random.bits() & 0x8F) | 0x20);
  return pattern = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
}

Placement Stock::lend(const Pattern& pattern, int64_t bytes) {
  bytes = round_up(bytes, 256);
  std::vector<Chunk>& chunks = chunks_[pattern];
  auto chunk =
      std::ranges::find_if(chunks, [&](const Chunk& at) { return at.lent_bytes + bytes <= at.buffer->size(); });
  if (chunk == chunks.end()) {
    std::erase_if(chunks, [](const Chunk& small) { return small.lent_bytes == 0; });
    chunk = chunks.insert(chunks.end(), {.buffer = backend_.allocate(std::max(bytes, kChunkBytes))});
    if (pattern) fill(*chunk->buffer, pattern);
  }
  return {.buffer = chunk->buffer, .offset_bytes = std::exchange(chunk->lent_bytes, chunk->lent_bytes + bytes)};
}

Weight Stock::lend_weight(DType dtype, const Shape& shape) {
  Shelf& shelf = shelves_[{dtype, shape.rows(), shape.columns()}];
  if (shelf.weights.empty()) {
    const float deviation = 1 / std::sqrt(static_cast<float>(shape.columns()));
    shelf.weights.push_back(
        make_weight("weight", dtype, shape, random_weight_bytes(dtype, shape.elements(), deviation, shape.rows())));
  } else if (shelf.lent % 2 == 0 && shelf.lent * shelf.weights.front()->bytes.size() > kShelfBytes) {
    shelf.lent = 0;  // Pairs stay pairs, since a back end may pack two weights as one.
  } else if (shelf.lent == shelf.weights.size()) {
    // The same bytes under another identity: the back end packs a copy of its own.
    shelf.weights.push_back(std::make_shared<const HostTensor>(*shelf.weights.front()));
  }
  return shelf.weights[shelf.lent++];
}

void Stock::take_back() {
  std::erase_if(shelves_, [](const auto& entry) { return entry.second.lent == 0; });
  for (auto& [key, shelf] : shelves_) shelf.lent = 0;
  std::erase_if(chunks_, [](const auto& entry) {
    return std::ranges::all_of(entry.second, [](const Chunk& chunk) { return chunk.lent_bytes == 0; });
  });
  for (auto& [pattern, chunks] : chunks_) {
    for (Chunk& chunk : chunks) chunk.lent_bytes = 0;
  }
}

}  // namespace temper
