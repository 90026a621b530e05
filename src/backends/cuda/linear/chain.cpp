#include "backends/cuda/linear/chain.h"

#include <algorithm>
#include <bit>

#include "core/math.h"

namespace temper::cuda {
namespace {

constexpr int kAmpleRingBytes = 96 << 10;  // About four microseconds of memory's work.
constexpr int kTokenSumsBytes = 16 << 10;
constexpr int kMaxBatchTiles = kStreamWorkers * 2 / kTileRows;
constexpr int kBlockOverheadBytes = 2 * kStaticSharedBytes;

int token_tiles(const StreamJob& job) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(job.pass_tokens, 8))));
}

std::vector<const void*> outputs_of(const StreamJob& job) {
  const void* out = job.product.epilogue.out.data;
  if (job.kind != JobKind::Route) return {out};
  if (job.norm.gain == nullptr) return {job.router.picking.picks, job.router.picking.weights};
  return {job.router.picking.picks, job.router.picking.weights, out};
}

bool only_posts(const Posts& posts, const StreamJob& job) {
  return job.spans.parts <= 1 && std::ranges::all_of(outputs_of(job), std::bind_front(&Posts::contains, &posts));
}

void set_patience(const Posts& posts, StreamJob& job) {
  job.x_patience = posts.patience(job.product.x.data);
  job.hidden_patience = posts.patience(job.product.low_rank.hidden.data);
  job.operand_patience = posts.patience(job.gains.data != nullptr ? job.gains.data : job.product.epilogue.residual);
  job.experts.picks_patience = posts.patience(job.experts.picks);
  job.experts.weights_patience = posts.patience(job.experts.weights);
}

bool is_for_adapter(const StreamJob& job) { return job.gains.data != nullptr || job.product.low_rank.ranks > 0; }
bool is_for_experts(const StreamJob& job) {
  return job.kind == JobKind::Route || job.kind == JobKind::Gate || job.experts.picks != nullptr;
}

StreamScope scope_of(const StreamJob& job) {
  const bool is_product = job.kind == JobKind::Product;
  if (is_product && !is_usual(job.dtype)) return StreamScope::Any;
  const NormInput& norm = job.norm;
  const bool is_plain =
      !norm.subtract_mean && norm.bias == nullptr && norm.width <= 4 * kStreamNormVectors * kStreamWorkers;
  const bool is_single = is_product ? job.product.tokens == 1 && job.spans.parts == 1 : job.kind != JobKind::Norm;
  return is_plain && is_single ? StreamScope::Solo : StreamScope::Usual;
}

Kernel<StreamParams> kernel_for(std::span<const StreamJob> jobs, int token_tiles) {
  if (token_tiles > 1) return wide_stream_kernel(token_tiles);
  const StreamScope scope = scope_of(*std::ranges::max_element(jobs, {}, scope_of));
  const bool has_experts = std::ranges::any_of(jobs, is_for_experts);
  if (std::ranges::any_of(jobs, is_for_adapter))
    return has_experts ? narrow_stream_kernel<true, true>(scope) : narrow_stream_kernel<true, false>(scope);
  return has_experts ? narrow_stream_kernel<false, true>(scope) : narrow_stream_kernel<false, false>(scope);
}

}  // namespace

Chain::Needs lay_out_shared(const Gpu& gpu, StreamJob& job, int x_rows, int64_t ranks) {
  const int room = stream_room(gpu);  // Sizes stop there, so that they cannot overflow.
  const int tokens = job.pass_tokens;
  const int part_tiles = std::min({job.spans.in_part * job.spans.tiles, job.product.weights.column_tiles, room});
  job.hidden_offset = 2 * part_tiles * job.tile_columns;
  job.x_stride_bytes = job.hidden_offset + 2 * static_cast<int>(round_up(std::min<int64_t>(ranks, room), 16)) + 16;
  const auto x_bytes = static_cast<int>(std::min<int64_t>(int64_t{x_rows} * job.x_stride_bytes, room));
  job.sums_offset = kStreamWorkOffset + x_bytes;

  // Batches are of equal size, and give every team a line.
  const int tile_sums_bytes = (std::min(job.spans.in_part, room) * kStrands + int{ranks > 0}) * kTileRows * 4;
  const int affordable = std::min((room - x_bytes) / 3 / tokens, kTokenSumsBytes) / tile_sums_bytes;
  const int most = std::min(std::max(affordable, ceil_div(kStreamTeams, job.spans.in_part)), kMaxBatchTiles / tokens);
  job.batch_tiles = ceil_div(job.share_tiles, ceil_div(job.share_tiles, most));
  job.sums_stride_bytes = job.batch_tiles * tile_sums_bytes + 32;

  job.by_shares = SmallDivisor::of(job.shares);
  job.by_parts = SmallDivisor::of(job.spans.parts);
  job.by_batch_pairs = SmallDivisor::of(job.batch_tiles * kTileRows / 2);
  return {.token_tiles = token_tiles(job),
          .work_bytes = round_up(x_bytes + tokens * job.sums_stride_bytes, 128),
          .stage_bytes = kStrands * job.tile_bytes};
}

double multiplying_microseconds(const StreamJob& job) {
  const int team_stages = ceil_div(job.share_tiles * job.spans.in_part, kStreamTeams) * job.spans.tiles / kStrands;
  // A warp's time for 16 columns, of a scheduler that it shares with three others.
  const double step_us = (is_float(job.dtype) ? 0.06 : 0.044) + 0.031 * token_tiles(job);
  return team_stages * job.tile_columns / 16.0 * step_us + 1.3 * ceil_div(job.share_tiles, job.batch_tiles);
}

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
  const unsigned earlier_shares = chain.shares_;
  Posts& posts = builder.posts();
  chain.is_free_ &= std::ranges::all_of(jobs, std::bind_front(only_posts, std::cref(posts)));
  // A Route job goes on the last blocks, which products most often leave idle.
  const int first_block =
      jobs[0].kind == JobKind::Route && earlier_shares > 0 ? builder.gpu().multiprocessors - jobs[0].blocks : 0;
  int block_count = 0;
  for (StreamJob job : jobs) {
    job.first_block = first_block + block_count;
    job.router.first_idle_block = earlier_shares > 0 ? chain.blocks_ : builder.gpu().multiprocessors;
    job.is_free = chain.is_free_;
    if (!job.is_free) {
      job.inputs_ready = earlier_shares;
      if (jobs[0].gains.data != nullptr && block_count > 0) job.hidden_ready = earlier_shares + jobs[0].blocks;
      if (job.kind == JobKind::Route) chain.picks_ready_ = earlier_shares + job.blocks;
      job.experts.ready = chain.picks_ready_;
    }
    set_patience(posts, job);
    for (const void* output : outputs_of(job)) posts.promise(output);
    block_count += job.blocks;
    params.jobs[params.job_count++] = job;
  }
  TEMPER_ASSERT(block_count <= builder.gpu().multiprocessors);
  chain.shares_ += block_count;
  chain.blocks_ = std::max(chain.blocks_, first_block + block_count);
  chain.needs_ = chain.needs_.with(needs);
}

bool Chain::add_rows(Builder& builder, StreamJob job, int64_t rows) {
  const Chain* chain = builder.open_chain();
  if (chain == nullptr || rows > builder.gpu().multiprocessors || !chain->takes(builder.gpu(), 1, chain->needs_))
    return false;
  job.blocks = static_cast<int>(rows);
  add(builder, {&job, 1}, chain->needs_);
  return true;
}

int Chain::spare_bytes(Builder& builder) {
  return builder.open_chain() == nullptr ? 0 : builder.open_chain()->spare_bytes(builder.gpu());
}

int Chain::spare_bytes(const Gpu& gpu) const {
  if (!gpu.hopper) return 0;
  return stream_room(gpu) - kStreamWorkOffset - needs_.work_bytes - kAmpleRingBytes - kBlockOverheadBytes;
}

bool Chain::takes(const Gpu& gpu, size_t jobs, const Needs& needs) const {
  return needs.token_tiles == needs_.token_tiles && params_.job_count + jobs <= kMaxStreamJobs &&
         needs_.with(needs).least_shared_bytes() <= stream_room(gpu);
}

void Chain::launch(const Gpu& gpu) {
  params_.shares = is_free_ ? 0 : shares_;

  // The rings take what is left. If they can, they leave room to start, and fill, while the kernel before still runs.
  params_.ring_offset = kStreamWorkOffset + needs_.work_bytes;
  int room = stream_room(gpu) - params_.ring_offset;
  if (const int neighbour = round_up(neighbour_bytes_, 128); gpu.hopper && neighbour <= spare_bytes(gpu))
    room -= neighbour + kBlockOverheadBytes;
  params_.ring_bytes = room / kStreamTeams / 16 * 16;
  TEMPER_ASSERT(params_.ring_bytes >= needs_.stage_bytes);

  const Kernel<StreamParams> kernel = kernel_for(std::span(params_.jobs).first(params_.job_count), needs_.token_tiles);
  // The driver is asked only before a kernel's first launch: an operator that is called directly comes here every time.
  const auto* code = reinterpret_cast<const void*>(kernel);
  TEMPER_ASSERT(gpu.configured_kernels.contains(code) || static_shared_bytes(code) <= kStaticSharedBytes);
  cuda::launch(gpu, kernel, {blocks(blocks_), kStreamThreads, params_.ring_offset + room}, params_, Start::Early);
}

}  // namespace temper::cuda
