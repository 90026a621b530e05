#pragma once

// What the cases that use a KV cache share. The order inside a page is each back end's own, so they write it only
// through RopeStore or LatentStore, and read it only through Attention.

#include <string>
#include <vector>

#include "ops/attention.h"
#include "tuner/workload.h"

namespace temper {

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  DType key_type = DType::F16;
  DType value_type = DType::F16;
  bool latent = false;  // The values are a view of the keys.

  std::string str() const;  // "F16/F16 heads=32/8 dim=128/128"
};

// DeepSeek's.
constexpr HeadShape latent_shape(int heads, DType type = DType::F16) { return {heads, 1, 576, 512, type, type, true}; }

struct SequenceShape {
  int rows = 0;
  int kv_length = 0;
};

inline constexpr std::array kKvTypes = {DType::F16,  DType::BF16, DType::Q8_0, DType::Q5_1,
                                        DType::Q5_0, DType::Q4_1, DType::Q4_0};

// A cache for some sequences, whose pages are shuffled among a few that belong to none.
class PagedCache {
 public:
  PagedCache(Workload& workload, const HeadShape& shape, std::span<const SequenceShape> sequences,
             int unused_pages = 0);

  const KvCache& cache() const { return cache_; }
  int32_t slot(size_t sequence, int position) const;
  std::vector<int32_t> all_slots() const;  // By sequence, then by position.
  int rows() const { return spans_.back().first_row + spans_.back().row_count; }

  // With `slack` it has an unused entry and loose bounds, as in a plan that serves many batches. It has room for a
  // sequence of at least `least_bound` positions.
  RaggedBatch batch(Workload& workload, bool slack, int64_t least_bound = 0) const;
  // One sequence's one row at `position`.
  RaggedBatch batch_of_one(Workload& workload, size_t sequence, int position) const;

 private:
  KvCache cache_;
  std::vector<SequenceSpan> spans_;
  std::vector<int32_t> pages_;
};

// Random numbers of deviation near 1 that `dtype` holds exactly, so that no back end's rounding can flip a code. Each
// may then be moved by `jitter` steps of the format, which rounding to nearest undoes.
std::vector<float> storable_values(Random& random, DType dtype, int64_t count, float jitter = 0);

// For an Attention whose first `rows` rows are in use, when each score and weight has about this relative error.
std::vector<double> attention_tolerances(const Attention& op, const ReferenceMemory& memory, int64_t rows,
                                         double error);

}  // namespace temper
