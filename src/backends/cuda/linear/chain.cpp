#include "backends/cuda/linear/chain.h"

#include <algorithm>

#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kAmpleRingBytes = 96 << 10;  // About four microseconds of memory's work.
constexpr int kBlockOverheadBytes = 2 * kStaticSharedBytes;

Chain::Needs joined(const Chain::Needs& a, const Chain::Needs& b) {
  return {a.token_tiles, std::max(a.work_bytes, b.work_bytes), std::max(a.stage_bytes, b.stage_bytes)};
}

}  // namespace

void Chain::add(Builder& builder, std::span<const StreamJob> jobs, const Needs& needs) {
  if (builder.open_chain() == nullptr || !builder.open_chain()->takes(builder.gpu(), jobs.size(), needs)) {
    const auto chain = std::make_shared<Chain>();
    chain->needs_ = needs;
    chain->params_.finished = builder.counters(1);
    chain->neighbour_bytes_ = builder.last_shared_bytes();
    builder.enqueue([chain](const Gpu& gpu) { chain->launch(gpu); });
    builder.open_chain() = chain.get();
  }

  Chain& chain = *builder.open_chain();
  StreamParams& params = chain.params_;
  const unsigned earlier_shares = params.shares;
  int block_count = 0;
  for (StreamJob job : jobs) {
    job.first_block = block_count;
    job.inputs_ready = earlier_shares;
    if (jobs[0].gains.data != nullptr && block_count > 0) job.hidden_ready = earlier_shares + jobs[0].blocks;
    block_count += job.blocks;
    params.jobs[params.job_count++] = job;
  }
  TEMPER_ASSERT(block_count <= builder.gpu().multiprocessors);
  params.shares += block_count;
  chain.blocks_ = std::max(chain.blocks_, block_count);
  chain.needs_ = joined(chain.needs_, needs);
}

bool Chain::add_norm(Builder& builder, const NormParams& norm, int64_t rows) {
  const Chain* chain = builder.open_chain();
  if (chain == nullptr || rows > builder.gpu().multiprocessors || !chain->takes(builder.gpu(), 1, chain->needs_))
    return false;
  const StreamJob job{.product = {.epilogue = {.out = norm.out}}, .norm = norm.input, .blocks = static_cast<int>(rows)};
  add(builder, {&job, 1}, chain->needs_);
  return true;
}

bool Chain::takes(const Gpu& gpu, size_t jobs, const Needs& needs) const {
  return needs.token_tiles == needs_.token_tiles && params_.job_count + jobs <= kMaxStreamJobs &&
         joined(needs_, needs).least_shared_bytes() <= stream_room(gpu);
}

void Chain::launch(const Gpu& gpu) {
  // The rings take what is left. If they can, they leave room to start, and fill, while the kernel before still runs.
  params_.ring_offset = kStreamWorkOffset + needs_.work_bytes;
  int room = stream_room(gpu) - params_.ring_offset;
  const int beside = room - round_up(neighbour_bytes_, 128) - kBlockOverheadBytes;
  if (gpu.hopper && beside >= kAmpleRingBytes) room = beside;
  params_.ring_bytes = room / kStreamTeams / 16 * 16;

  const Kernel<StreamParams> kernel = needs_.token_tiles == 1   ? stream_kernel<1>()
                                      : needs_.token_tiles == 2 ? stream_kernel<2>()
                                                                : stream_kernel<4>();
  cuda::launch(gpu, kernel, {blocks(blocks_), kStreamThreads, params_.ring_offset + room}, params_, Start::Early);
}

}  // namespace temper::cuda
