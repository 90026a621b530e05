// Attention for prompts on Hopper.
//
// A block owns 128 queries of one KV head and walks all of their keys. Each of two consumer warpgroups owns 64 of the
// queries, and keeps its weights and its values in registers, and the queries too unless heads are wider than 128.
// A warpgroup issues the value product of some pages and the score product of the next together, so that the tensor
// cores have one long run of work while the other warpgroup is in its softmax. A stage holds the slabs for one such
// run.
//
// A producer warpgroup fills the stages with f16 slabs. A full f16 page is one bulk copy. It decodes any other type
// in place, and the sequence's last page too, whose unwritten cells must arrive as zeros.

#include "backends/cuda/attention/row_softmax.cuh"
#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/device/wgmma.cuh"

namespace temper::cuda {
namespace {

#if TEMPER_HOPPER

constexpr int kConsumerWarps = 8;

template <int kKeySize, int kValueSize>
class FlashBlock {
 public:
  TEMPER_DEVICE_INLINE FlashBlock(const AttentionParams& p, const QuerySet& set, int first_query)
      : p_(p),
        set_(set),
        first_query_(first_query),
        first_page_(set.first_page(first_query, p.window)),
        end_page_(set.end_page(first_query + kFlashQueries - 1)),
        stages_(reinterpret_cast<Stage*>(dynamic_shared_memory() + flash_query_bytes({kKeySize, kValueSize}))),
        filled_(reinterpret_cast<Barrier*>(stages_ + p.stages)),
        drained_(filled_ + kFlashMaxStages) {
    if (threadIdx.x < p.stages) {
      filled_[threadIdx.x].init(kWarpgroupThreads);
      drained_[threadIdx.x].init(kConsumerWarps);
    }
    if (p.keys.head_size < kKeySize) {  // The padding of keys is never written, and must be finite.
      auto* vectors = reinterpret_cast<uint4*>(stages_);
      for (int i = threadIdx.x; i < p.stages * sizeof(Stage) / 16; i += kFlashThreads) vectors[i] = {};
    }
    fence_shared_for_async();
    wait_for_inputs();
    if constexpr (!kHoldsQueries) stage_queries(query_tiles(), p, set, first_query, kFlashQueries, [] {});
    __syncthreads();
  }

  TEMPER_DEVICE_INLINE void produce() {
    // Lane i is for slab i of a stage. A stage that lacks its second page repeats its first, all masked.
    const auto own_page = [&](int first) { return min(max(first - kPages + lane_index(), 0), end_page_ - 1); };
    const auto own_id = [&](int first) { return p_.pages[set_.sequence.first_page + own_page(first)]; };
    RingCursor cursor;
    int next_id = own_id(first_page_);
#pragma unroll 1
    for (int first = first_page_; first - kPages < end_page_; first += kPages) {
      const int id = next_id;
      next_id = own_id(first + kPages);
      const int begin = first == first_page_ ? kPages : 0;
      const int end = first < end_page_ ? 2 * kPages : kPages;
      const auto slabs = [&](int i) -> const Slabs& { return i < kPages ? p_.values : p_.keys; };
      Stage& stage = stages_[cursor.stage];
      Barrier& filled = filled_[cursor.stage];
      const auto target = [&](int i) { return i < kPages ? stage.values[i] : stage.keys[i - kPages]; };
      drained_[cursor.stage].wait(cursor.parity ^ 1);

      const int own = lane_index();
      const int own_live = set_.sequence.kv_length - own_page(first) * kSlabPositions;
      const bool is_wanted = own >= begin && own < end;
      const bool is_ready = slabs(own).dtype == DType::F16 && own_live >= kSlabPositions;
      if (is_wanted && is_ready && threadIdx.x % kWarpgroupThreads < kWarpLanes) {
        filled.expect(slabs(own).slab_bytes);
        copy_bulk(target(own), slabs(own).at(id, set_.kv_head), slabs(own).slab_bytes, filled);
      }
      if (const unsigned others = __ballot_sync(kAllLanes, is_wanted && !is_ready); others != 0) {
        const int position = threadIdx.x % kSlabPositions;
#pragma unroll 1
        for (unsigned rest = others; rest != 0; rest &= rest - 1) {
          const int i = __ffs(rest) - 1;
          const std::byte* source = slabs(i).at(__shfl_sync(kAllLanes, id, i), set_.kv_head);
          for_own_blocks(slabs(i), source, [&](const auto& reader, int block) {
            reader.request_rows(&target(i)[4 * block][position], position, block);
          });
        }
        commit_copies();
        wait_for_copies<0>();
#pragma unroll 1
        for (unsigned rest = others; rest != 0; rest &= rest - 1) {
          const int i = __ffs(rest) - 1;
          const bool is_live = position < __shfl_sync(kAllLanes, own_live, i);
          for_own_blocks(slabs(i), nullptr, [&](const auto& reader, int block) {
            if (is_live) return reader.decode_rows(&target(i)[4 * block][position], position);
            for (int j = 0; j < 4; ++j) target(i)[4 * block + j][position] = {};
          });
        }
        fence_shared_for_async();
      }
      filled.arrive();
      cursor.advance(p_.stages);
    }
  }

  TEMPER_DEVICE_INLINE void consume(int warp) {
    const int own_query = first_query_ + warp * kQueryTile;
    FragmentA queries[kKeySize / 16];
    if constexpr (kHoldsQueries) load_queries(queries, own_query);
    RowSoftmax softmax(set_, own_query);
    float values[kValueSize / 2] = {};
    float scores[kPages * kSlabPositions / 2];
    FragmentA weights[kPages * kSlabPositions / 16];

    const auto issue_scores = [&](const Stage& stage) {
      const auto keys = SharedMatrix::of_core_matrices(stage.keys, kPlaneBytes, 128);
#pragma unroll
      for (int step = 0; step < kKeySize / 16; ++step) {
#pragma unroll
        for (int page = 0; page < kPages; ++page) {
          const SharedMatrix own_keys = keys.advanced(page * sizeof(stage.keys[0]) + 2 * step * kPlaneBytes);
          if constexpr (kHoldsQueries) {
            wgmma<kSlabPositions>(&scores[32 * page], queries[step], own_keys, step > 0);
          } else {
            const auto tile = SharedMatrix::of_core_matrices(query_tiles() + warp / 4, kPlaneBytes, 128);
            wgmma<kSlabPositions, Contiguous::AlongK>(&scores[32 * page], tile.advanced(2 * step * kPlaneBytes),
                                                      own_keys, step > 0);
          }
        }
      }
    };
    const auto issue_values = [&](const Stage& stage) {
      constexpr int kWidth = kValueSize < 128 ? kValueSize : 128;
      const auto rows = SharedMatrix::of_core_matrices(stage.values, 128, kPlaneBytes);
#pragma unroll
      for (int step = 0; step < 4 * kPages; ++step) {
#pragma unroll
        for (int column = 0; column < kValueSize; column += kWidth) {
          wgmma<kWidth, Contiguous::AlongN>(
              &values[column / 2], weights[step],
              rows.advanced(step / 4 * sizeof(stage.values[0]) + step % 4 * 256 + column / 8 * kPlaneBytes));
        }
      }
    };
    const auto settle = [&] {
      keep_in_registers(scores);
      keep_in_registers(values);
      keep_in_registers(weights);
    };
    RingCursor cursor;
    const auto run = [&](auto... issue) {
      filled_[cursor.stage].wait(cursor.parity);
      settle();
      wgmma_begin();
      (issue(stages_[cursor.stage]), ...);
      wgmma_commit();
      wgmma_wait<0>();
      settle();
      if (lane_index() == 0) drained_[cursor.stage].arrive();
      cursor.advance(p_.stages);
    };

    run(issue_scores);
#pragma unroll 1
    for (int page = first_page_;; page += kPages) {
      softmax.absorb(p_, page * kSlabPositions, scores, weights, values);
      if (page + kPages >= end_page_) break;
      run(issue_values, issue_scores);
    }
    run(issue_values);

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = own_query + 8 * r + quad_index();
      float2 gathered[kValueSize / 8];
#pragma unroll
      for (int i = 0; i < kValueSize / 8; ++i) gathered[i] = {values[4 * i + 2 * r], values[4 * i + 2 * r + 1]};
      const float2 stats = softmax.stats(r);
      if (query < set_.count) store_result<false>(p_, set_, query, stats, 2 * quad_lane(), 8, gathered);
    }
  }

 private:
  static constexpr int kPages = flash_stage_pages({kKeySize, kValueSize});
  static constexpr bool kHoldsQueries = flash_query_bytes({kKeySize, kValueSize}) == 0;

  using Plane = uint4[kSlabPositions];

  struct Stage {
    Plane values[kPages][kValueSize / 8];
    Plane keys[kPages][kKeySize / 8];  // Of the pages after.
  };
  static_assert(sizeof(Stage) == flash_stage_bytes({kKeySize, kValueSize}));

  static TEMPER_DEVICE_INLINE auto* query_tiles() {
    return reinterpret_cast<QueryPlanes<kFlashQueries / 2, kKeySize>*>(dynamic_shared_memory());
  }

  TEMPER_DEVICE_INLINE void load_queries(FragmentA (&fragments)[kKeySize / 16], int first) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = first + 8 * r + quad_index();
      const half* head = element<half>(p_.queries, set_.row(query), set_.head(query) * p_.keys.head_size);
      const auto* pairs = reinterpret_cast<const uint32_t*>(head) + quad_lane();
#pragma unroll
      for (int i = 0; i < kKeySize / 8; ++i)
        fragments[i / 2].pairs[i % 2 * 2 + r] = 8 * i < p_.keys.head_size ? pairs[4 * i] : 0;
    }
  }

  // A producer thread owns every other block of one position of a slab.
  template <class Visit>
  static TEMPER_DEVICE_INLINE void for_own_blocks(const Slabs& slabs, const std::byte* slab, Visit visit) {
    visit_cache_type(slabs.dtype, [&](auto type) {
      const SlabReader<type()> reader(slab, slabs.head_size);
#pragma unroll 1
      for (int block = threadIdx.x / kSlabPositions % 2; kBlockElements * block < slabs.head_size; block += 2)
        visit(reader, block);
    });
  }

  const AttentionParams& p_;
  const QuerySet& set_;
  int first_query_;
  int first_page_;
  int end_page_;
  Stage* stages_;
  Barrier* filled_;
  Barrier* drained_;
};

#endif

template <int kKeySize, int kValueSize>
__global__ void __launch_bounds__(kFlashThreads, 1)
    wgmma_attention([[maybe_unused]] const __grid_constant__ AttentionParams p) {
#if TEMPER_HOPPER
  let_next_kernel_start();
  const QuerySet set(p, blockIdx.z, blockIdx.x % p.keys.kv_heads);
  const int first_query = (gridDim.x - 1 - blockIdx.x) / p.keys.kv_heads * kFlashQueries;  // The longest walks first.
  if (first_query >= set.count) return leave_idle();
  FlashBlock<kKeySize, kValueSize> block(p, set, first_query);
  const int warp = warp_index();
  if (warp >= kConsumerWarps) {
    shrink_registers<40>();
    block.produce();
  } else {
    grow_registers<232>();
    block.consume(warp);
  }
#endif
}

}  // namespace

Kernel<AttentionParams> wgmma_attention_kernel(HeadSizes padded) {
  return for_sizes(padded, [](auto key, auto value) { return &wgmma_attention<key(), value()>; });
}

}  // namespace temper::cuda
