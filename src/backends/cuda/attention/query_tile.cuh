#pragma once

// A warp's attention for 8, 16 or 32 queries, 16 keys at a time. Both products are transposed: the cache, decoded in
// registers, is their left operand, and the queries are their columns. So a decode row's few heads take few registers
// and few instructions, and a query's arithmetic is the same in a tile of any width.
//
// Of every eight queries, a lane has numbers 2t and 2t + 1: their scores for keys g and g + 8, and some of their
// values.

#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/attention/softmax.cuh"

namespace temper::cuda {

template <class Shape>
class QueryTile {
 public:
  TEMPER_DEVICE_INLINE QueryTile(const QuerySet& set, int first, const typename Shape::Queries& planes)
      : set_(set),
        first_(first),
        earliest_(set.position(first)),
        latest_(set.position(first + Shape::kQueries - 1)),
        own_row_(shared_address(&planes.rows[lane_index() / 8][lane_index() % 8])) {
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      positions_[q] = set.position(first + query_of(q));
      pivots_[q] = -kInfinity;
    }
  }

  TEMPER_DEVICE_INLINE int latest() const { return latest_; }

  // Takes in the keys from `first` of a page whose slabs are in shared memory.
  TEMPER_DEVICE_INLINE void attend(const SplitParams& params, const std::byte* stage, int page_start, int first) {
    const AttentionParams& p = params.attention;
    float scores[2 * kOwnQueries];
    visit_type(p.keys.dtype, [&](auto type) { score(SlabReader<type()>(stage, Shape::kKeySize), first, scores); });

    uint32_t weights[kOwnQueries];  // [eight queries][eight keys]
    soften(p, page_start + first, scores, weights);

    const LiveCells live(latest_ + 1 - (page_start + first));
    visit_type(p.values.dtype, [&](auto type) {
      const SlabReader<type()> reader(stage + params.staging.values_at, Shape::kValueSize);
#pragma unroll
      for (int chunk = 0; chunk < Shape::kValueSize / kChunkElements; ++chunk) {
        const SlabChunk loaded = reader.values(first, chunk, live);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#pragma unroll
          for (int q = 0; q < kOwnQueries; q += 2)
            mma(&values_[4 * chunk + i][2 * q], loaded.transposed_operand(i), weights[q], weights[q + 1]);
        }
      }
    });
  }

  // Writes every query's values and statistics.
  TEMPER_DEVICE_INLINE void hand_on(float* results) const {
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      float* own = results + query_of(q) * vector_result_floats(Shape::kValueSize);
#pragma unroll
      for (int i = 0; i < Shape::kValueSize / 8; ++i)
        own[i / 8 * kChunkElements + i / 2 % 4 * 8 + i % 2 * 32 + quad_index()] = values_[i / 2][index(q, i % 2)];
      const float sum = column_reduce(sums_[q], Sum{});
      if (quad_index() == 0) *reinterpret_cast<float2*>(own + Shape::kValueSize) = {pivots_[q], sum};
    }
  }

 private:
  static constexpr int kOwnQueries = Shape::kQueries / 4;
  static TEMPER_DEVICE_INLINE int query_of(int q) { return q / 2 * 8 + 2 * quad_lane() + q % 2; }
  // Where the sums of a product have own query `q`, in their lower or upper eight rows, and the reverse.
  static TEMPER_DEVICE_INLINE int index(int q, int upper) { return q / 2 * 4 + 2 * upper + q % 2; }
  static TEMPER_DEVICE_INLINE int own_query(int index) { return index / 4 * 2 + index % 2; }

  template <class Visit>
  static TEMPER_DEVICE_INLINE void visit_type(DType dtype, Visit visit) {
    if constexpr (Shape::kType == kAnyCacheType) {
      visit_cache_type(dtype, visit);
    } else {
      visit(std::integral_constant<DType, Shape::kType>{});
    }
  }

  // Even and odd steps are summed apart, so that each waits for the one before half as often.
  template <class Reader>
  TEMPER_DEVICE_INLINE void score(const Reader& reader, int first, float (&scores)[2 * kOwnQueries]) const {
    float halves[2][2 * kOwnQueries] = {};
#pragma unroll
    for (int chunk = 0; chunk < Shape::kKeySize / kChunkElements; ++chunk) {
      const SlabChunk keys = reader.keys(first, chunk);
#pragma unroll
      for (int step = 0; step < 4; step += 2) {
#pragma unroll
        for (int q = 0; q < kOwnQueries; q += 2) {
          uint32_t queries[4];
          load_matrices(queries, own_row_ + 16 * ((8 * chunk + 2 * step) * Shape::kQueries + 4 * q));
          mma(&halves[0][2 * q], keys.left_operand(step), queries[0], queries[1]);
          mma(&halves[1][2 * q], keys.left_operand(step + 1), queries[2], queries[3]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kOwnQueries; ++i) scores[i] = halves[0][i] + halves[1][i];
  }

  // Turns scores into weights, and rescales the values gathered so far to match. Keys that are all masked change
  // nothing by one bit, which is why a row does not depend on the later rows of its step.
  TEMPER_DEVICE_INLINE void soften(const AttentionParams& p, int first_key, float (&scores)[2 * kOwnQueries],
                                   uint32_t (&weights)[kOwnQueries]) {
    prepare_scores<Shape::kType == kAnyCacheType>(
        scores, p, set_, first_key + kStepKeys - 1 > earliest_ || latest_ - first_key >= p.window,
        [&](int i) { return first_key + i / 2 % 2 * 8 + quad_index(); },
        [&](int i) { return first_ + query_of(own_query(i)); }, [&](int i) { return positions_[own_query(i)]; });

    float largest[kOwnQueries];  // Of this lane's exponents.
    bool moves = false;
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      largest[q] = fmaxf(scores[index(q, 0)], scores[index(q, 1)]) * p.log2_scale;
      moves |= outgrows(largest[q], pivots_[q]);
    }
    if (__any_sync(kAllLanes, moves)) {
#pragma unroll
      for (int q = 0; q < kOwnQueries; ++q) {
        const float factor = follow(pivots_[q], column_reduce(largest[q], Max{}));
        sums_[q] *= factor;
#pragma unroll
        for (int i = 0; i < Shape::kValueSize / 8; ++i) values_[i / 2][index(q, i % 2)] *= factor;
      }
    }

#pragma unroll
    for (int i = 0; i < 2 * kOwnQueries; ++i)
      scores[i] = power_of_two(fmaf(scores[i], p.log2_scale, -finite_pivot(pivots_[own_query(i)])));
#pragma unroll
    for (int q = 0; q < kOwnQueries; ++q) {
      sums_[q] += scores[index(q, 0)] + scores[index(q, 1)];
      weights[q] = transposed(as_bits(__floats2half2_rn(scores[2 * q], scores[2 * q + 1])));
    }
  }

  const QuerySet& set_;
  int first_;
  int earliest_;
  int latest_;
  uint32_t own_row_;  // Of the queries, for ldmatrix.
  int positions_[kOwnQueries];
  float pivots_[kOwnQueries];
  float sums_[kOwnQueries] = {};  // This lane's share.
  float values_[Shape::kValueSize / 16][2 * kOwnQueries] = {};
};

}  // namespace temper::cuda
