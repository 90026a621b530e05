#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "dispatch/backend.h"

namespace temper {

// Contents for a tensor, repeated as often as it takes to fill it.
using Pattern = std::shared_ptr<const std::vector<std::byte>>;

Pattern float_pattern(DType dtype, std::span<const float> values);
void fill(Buffer& buffer, const Pattern& pattern);
// Random blocks, which repeat after a prime number of them so that no two rows of a large matrix are alike.
std::vector<std::byte> random_weight_bytes(DType dtype, int64_t elements, float deviation, uint64_t seed);

struct Placement {
  std::shared_ptr<Buffer> buffer;
  int64_t offset_bytes = 0;
};

// Random operands for timing. Drawing, uploading and packing them takes far longer than running a kernel, so they are
// made once and lent to one workload after another. No two loans share memory on the device, except that weights come
// round again once those of one shape are many times any cache.
class Stock {
 public:
  explicit Stock(Backend& backend) : backend_(backend) {}

  // Of a float type; or, for a block format, bytes that are harmless codes and scales in any order.
  Pattern pattern(DType dtype, float deviation);
  // Device memory that holds one of those patterns, or anything if it is null.
  Placement lend(const Pattern& pattern, int64_t bytes);
  Weight lend_weight(DType dtype, const Shape& shape);
  // Ends the loans, and drops what the last workload did not use.
  void take_back();

 private:
  struct Chunk {
    std::shared_ptr<Buffer> buffer;
    int64_t lent_bytes = 0;
  };

  struct Shelf {
    std::vector<Weight> weights;
    size_t lent = 0;
  };

  Backend& backend_;
  std::map<std::pair<DType, float>, Pattern> patterns_;
  std::map<Pattern, std::vector<Chunk>> chunks_;
  std::map<std::tuple<DType, int64_t, int64_t>, Shelf> shelves_;  // By type, rows and columns.
};

}  // namespace temper
