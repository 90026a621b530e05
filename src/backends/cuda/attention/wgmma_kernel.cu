// Attention for prompts on Hopper.
//
// A block owns 128 queries of one KV head and walks all of their keys. Each of two consumer warpgroups owns 64 of the
// queries, and keeps them, its weights and its values in registers: only keys and values pass through shared memory.
// A warpgroup issues one stage's value product and the next stage's score product together, so that the tensor cores
// have one long run of work while the other warpgroup is in its softmax.
//
// A producer warpgroup fills the stages with f16 slabs. A full f16 page is one bulk copy. It decodes any other type
// itself, and the sequence's last page too, whose unwritten cells must arrive as zeros.

#include "backends/cuda/attention/slab.cuh"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/device/wgmma.cuh"

namespace temper::cuda {
namespace {

#if TEMPER_HOPPER

constexpr int kConsumerWarps = 8;

template <int kSize>
class FlashBlock {
 public:
  TEMPER_DEVICE_INLINE FlashBlock(const AttentionParams& p, const QuerySet& set, int first_query)
      : p_(p),
        set_(set),
        first_query_(first_query),
        first_page_(set.first_page(first_query, p.window)),
        end_page_(set.end_page(first_query + kFlashQueries - 1)),
        stages_(reinterpret_cast<Stage*>(dynamic_shared_memory())),
        filled_(reinterpret_cast<Barrier*>(stages_ + p.stages)),
        drained_(filled_ + kFlashMaxStages) {
    if (threadIdx.x < p.stages) {
      filled_[threadIdx.x].init(kWarpgroupThreads);
      drained_[threadIdx.x].init(kConsumerWarps);
    }
    if (p.keys.head_size < kSize) {  // The padding of keys is never written, and must be finite.
      auto* vectors = reinterpret_cast<uint4*>(stages_);
      for (int i = threadIdx.x; i < p.stages * sizeof(Stage) / 16; i += kFlashThreads) vectors[i] = {};
    }
    fence_shared_for_async();
    __syncthreads();
  }

  TEMPER_DEVICE_INLINE void produce() {
    RingCursor cursor;
#pragma unroll 1
    for (int first = first_page_; first < end_page_; first += kPages) {
      Stage& stage = stages_[cursor.stage];
      int ids[2];  // A stage that lacks its second page repeats its first, all masked.
      for (int i = 0; i < kPages; ++i) ids[i] = p_.pages[set_.sequence.first_page + min(first + i, end_page_ - 1)];
      drained_[cursor.stage].wait(cursor.parity ^ 1);
#pragma unroll 1
      for (int i = 0; i < 2 * kPages; ++i) {
        const int live = set_.sequence.kv_length - min(first + i / 2, end_page_ - 1) * kSlabPositions;
        bring(i % 2 == 0 ? p_.keys : p_.values, i < 2 ? ids[0] : ids[1], live,
              (i % 2 == 0 ? stage.keys : stage.values)[i / 2], filled_[cursor.stage]);
      }
      filled_[cursor.stage].arrive();
      cursor.advance(p_.stages);
    }
  }

  TEMPER_DEVICE_INLINE void consume(int warp) {
    const int own_query = first_query_ + warp * kQueryTile;
    FragmentA queries[kSize / 16];
    load_queries(queries, p_, set_, own_query);
    OnlineSoftmax softmax(set_, own_query);
    float values[kSize / 2] = {};
    float scores[kPages * kSlabPositions / 2];
    FragmentA weights[kPages * kSlabPositions / 16];

    const auto issue_scores = [&](const Stage& stage) {
      const auto keys = SharedMatrix::of_core_matrices(stage.keys, kPlaneBytes, 128);
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step) {
#pragma unroll
        for (int page = 0; page < kPages; ++page) {
          wgmma<kSlabPositions>(&scores[32 * page], queries[step],
                                keys.advanced(page * sizeof(Slab) + 2 * step * kPlaneBytes), step > 0);
        }
      }
    };
    const auto issue_values = [&](const Stage& stage) {
      constexpr int kWidth = kSize < 128 ? kSize : 128;
      const auto rows = SharedMatrix::of_core_matrices(stage.values, 128, kPlaneBytes);
#pragma unroll
      for (int step = 0; step < 4 * kPages; ++step) {
#pragma unroll
        for (int column = 0; column < kSize; column += kWidth) {
          wgmma<kWidth, Contiguous::AlongN>(
              &values[column / 2], weights[step],
              rows.advanced(step / 4 * sizeof(Slab) + step % 4 * 256 + column / 8 * kPlaneBytes));
        }
      }
    };
    const auto settle = [&] {
      keep_in_registers(scores);
      keep_in_registers(values);
      keep_in_registers(weights);
    };
    const auto run = [&](auto issue) {
      settle();
      wgmma_begin();
      issue();
      wgmma_commit();
      wgmma_wait<0>();
      settle();
    };

    RingCursor cursor;
    filled_[0].wait(0);
    run([&] { issue_scores(stages_[0]); });
#pragma unroll 1
    for (int page = first_page_;; page += kPages) {
      softmax.absorb(p_, page * kSlabPositions, scores, weights, values);
      if (page + kPages >= end_page_) break;
      const int stage = cursor.stage;
      cursor.advance(p_.stages);
      filled_[cursor.stage].wait(cursor.parity);
      run([&] {
        issue_values(stages_[stage]);
        issue_scores(stages_[cursor.stage]);
      });
      if (lane_index() == 0) drained_[stage].arrive();
    }
    run([&] { issue_values(stages_[cursor.stage]); });

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = own_query + 8 * r + quad_index();
      const int head = set_.head(query);
      const float scale = normalizer(p_, head, softmax.stats(r));
      const int row = set_.row(query);
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        if (query >= set_.count || 8 * i >= p_.values.head_size) continue;
        store(p_.out, row, head * p_.values.head_size + 8 * i + 2 * quad_lane(),
              float2{values[4 * i + 2 * r] * scale, values[4 * i + 2 * r + 1] * scale});
      }
    }
  }

 private:
  static constexpr int kPages = flash_stage_pages(kSize);

  using Slab = uint4[kSize / 8][kSlabPositions];

  struct Stage {
    Slab keys[kPages];
    Slab values[kPages];
  };
  static_assert(sizeof(Stage) == flash_stage_bytes(kSize));

  // The whole producer warpgroup brings one slab, of which `live` positions are written.
  TEMPER_DEVICE_INLINE void bring(const Slabs& slabs, int page, int live, Slab& target, Barrier& filled) {
    const int thread = threadIdx.x % kWarpgroupThreads;
    const std::byte* source = slabs.at(page, set_.kv_head);
    if (slabs.dtype == DType::F16 && live >= kSlabPositions) {
      if (thread == 0) {
        filled.expect(slabs.slab_bytes);
        copy_bulk(target, source, slabs.slab_bytes, filled);
      }
      return;
    }
    const int position = thread % kSlabPositions;
    visit_cache_type(slabs.dtype, [&](auto type) {
      const SlabReader<type()> reader(source, slabs.head_size);
#pragma unroll 1
      for (int block = thread / kSlabPositions; kBlockElements * block < slabs.head_size; block += 2) {
        uint4 rows[4] = {};
        if (position < live) reader.load_rows(rows, position, block);
#pragma unroll
        for (int j = 0; j < 4; ++j) target[4 * block + j][position] = rows[j];
      }
    });
    fence_shared_for_async();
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

template <int kSize>
__global__ void __launch_bounds__(kFlashThreads, 1)
    wgmma_attention([[maybe_unused]] const __grid_constant__ AttentionParams p) {
#if TEMPER_HOPPER
  let_next_kernel_start();
  const QuerySet set(p, blockIdx.z, blockIdx.x % p.keys.kv_heads);
  const int first_query = (gridDim.x - 1 - blockIdx.x) / p.keys.kv_heads * kFlashQueries;  // The longest walks first.
  if (first_query >= set.count) return leave_idle();
  FlashBlock<kSize> block(p, set, first_query);
  const int warp = warp_index();
  wait_for_inputs();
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

Kernel<AttentionParams> wgmma_attention_kernel(int padded_size) {
  return padded_size == 64 ? wgmma_attention<64> : padded_size == 128 ? wgmma_attention<128> : wgmma_attention<256>;
}

}  // namespace temper::cuda
