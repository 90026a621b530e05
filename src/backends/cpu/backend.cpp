#include "backends/cpu/backend.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backends/cpu/host.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/ops/families.h"

namespace temper::cpu {
namespace {

int thread_count(const DeviceOptions& options) {
  require(options.threads <= kMaxThreads, "{} threads are too many; the most is {}", options.threads, kMaxThreads);
  return options.threads > 0 ? options.threads : usable_cores();
}

// The least time that the tasks take, over a few rounds.
double best_seconds(Pool& pool, int64_t tasks, const std::function<void(int64_t, int)>& task) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(150);
  Clock::duration best = Clock::duration::max();
  do {
    const auto start = Clock::now();
    pool.run(tasks, task);
    best = std::min(best, Clock::now() - start);
  } while (Clock::now() < deadline);
  return std::chrono::duration<double>(best).count();
}

const DriverRegistration kRegistration("cpu", {.list = [] { return std::vector{describe_device(kernels_named(""))}; },
                                               .open =
                                                   [](const DeviceInfo&, const DeviceOptions& options) {
                                                     return std::make_unique<CpuBackend>(options);
                                                   }});

}  // namespace

DeviceInfo describe_device(const Kernels& kernels) {
  return {.id = "cpu", .description = processor_name(), .family = kernels.name, .memory_bytes = total_memory_bytes()};
}

CpuBackend::CpuBackend(const DeviceOptions& options)
    : runtime_(kernels_named(options.pose_as), thread_count(options)), device_(describe_device(runtime_.kernels)) {
  const Machine machine{.kernels = &runtime_.kernels, .threads = runtime_.pool.threads()};
  add_attention(registry_, machine);
  add_delta_net(registry_, machine);
  add_experts(registry_, machine);
  add_gate(registry_, machine);
  add_gather(registry_, machine);
  add_head_linear(registry_, machine);
  add_latent_store(registry_, machine);
  add_linear(registry_, machine);
  add_matmul(registry_, machine);
  add_norm(registry_, machine);
  add_reduce(registry_, machine);
  add_rope_store(registry_, machine);
  add_route(registry_, machine);
  add_sample(registry_, machine);
  add_scatter(registry_, machine);
  add_softmax(registry_, machine);
}

int64_t CpuBackend::free_memory_bytes() const { return available_memory_bytes(); }

Limits CpuBackend::measure_limits() {
  constexpr int64_t kPiece = 1 << 20;
  constexpr int64_t kRounds = 1 << 15;
  Pool& pool = runtime_.pool;
  const Kernels& kernels = runtime_.kernels;
  // Enough to overflow the caches, which grow with the cores.
  const int64_t pieces = std::clamp(32 * pool.threads(), 128, 1024);
  require_memory(pieces * kPiece);
  const Mapping memory(pieces * kPiece, Mapping::Pages::Huge);
  const auto piece = [&](int64_t index) { return memory.data() + index * kPiece; };
  pool.run(pieces, [&](int64_t index, int) { std::memset(piece(index), 1, kPiece); });

  const auto read = [&](int64_t index, int) { kernels.read_memory(piece(index), kPiece); };
  const auto copy = [&](int64_t index, int) { std::memcpy(piece(index), piece(index + pieces / 2), kPiece); };
  const auto multiply = [&](int64_t, int) { kernels.spin_multipliers(kRounds); };
  const int64_t spins = 16 * pool.threads();
  return {.read_bytes_per_second = memory.size() / best_seconds(pool, pieces, read),
          .copy_bytes_per_second = memory.size() / best_seconds(pool, pieces / 2, copy),
          .flops_per_second = spins * kernels.spin_multipliers(kRounds) / best_seconds(pool, spins, multiply)};
}

std::shared_ptr<Buffer> CpuBackend::allocate(int64_t bytes) {
  require_memory(bytes);
  return reserve(bytes);
}

std::shared_ptr<Buffer> CpuBackend::reserve(int64_t bytes) { return std::make_shared<HostBuffer>(bytes); }

void CpuBackend::read_rows(const Weight& weight, int64_t first, int64_t count, std::byte* target) {
  constexpr int64_t kTaskBytes = 128 << 10;
  const PanelLayout layout(weight->dtype, weight->shape.columns(), runtime_.kernels.lanes);
  const std::byte* panels = runtime_.packed(weight)->panels.get();
  const std::byte* rows = panels == nullptr ? runtime_.in_file_order(weight)->bytes.data() : nullptr;
  const int64_t task_rows = round_up(ceil_div(kTaskBytes, layout.row_bytes()), runtime_.kernels.lanes);
  runtime_.pool.run(ceil_div(count, task_rows), [&](int64_t task, int) {
    for (int64_t row = task * task_rows; row < std::min(count, (task + 1) * task_rows); ++row) {
      if (panels != nullptr) {
        layout.get_row(panels, first + row, target + row * layout.row_bytes());
      } else {
        std::copy_n(rows + (first + row) * layout.row_bytes(), layout.row_bytes(), target + row * layout.row_bytes());
      }
    }
  });
}

double CpuBackend::flops_per_second() const {
  constexpr double kFlopsALane = 1.2;  // Of a vector operation, over a whole quantized product.
  return 1e6 * kFlopsALane * runtime_.kernels.lanes * Machine::kVectorOpsPerMicrosecond * runtime_.pool.threads();
}

std::unique_ptr<Program> CpuBackend::compile(const Plan& plan, Selector& selector) {
  Builder builder(runtime_, plan);
  for (const Op& op : plan.ops()) registry_.record(builder, op, selector);
  return builder.finish();
}

}  // namespace temper::cpu
