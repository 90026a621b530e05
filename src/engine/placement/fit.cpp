#include "engine/placement/fit.h"

#include <algorithm>

#include "core/log.h"

namespace temper {
namespace {

constexpr int64_t kCpuChunkRows = 512;
constexpr int64_t kGpuChunkRows = 4096;
constexpr int64_t kLeastFittedContext = 512;

// Activations and logits, generously: the back end's own figure is known only once the weights are packed.
int64_t working_bytes(const Model& model, int64_t chunk_rows) {
  return size_bytes(DType::F32, 16 * chunk_rows * model.width() + kSliceOutputs * model.vocabulary());
}

}  // namespace

EngineOptions fit_to_device(const Model& model, const Backend& backend, EngineOptions options) {
  require(options.context <= kMaxContext, "a context of {} tokens is too long; the most is {}", options.context,
          kMaxContext);
  const bool context_given = options.context > 0;
  if (!context_given) options.context = model.trained_context;
  if (options.chunk_rows == 0) options.chunk_rows = backend.device().id == "cpu" ? kCpuChunkRows : kGpuChunkRows;
  options.chunk_rows = std::min({options.chunk_rows, options.max_chunk_rows, options.context});

  const int64_t free = backend.free_memory_bytes();
  const int64_t page_bytes = kv_page_bytes(model, options.kv_types);
  const int64_t working = working_bytes(model, options.chunk_rows);
  const int64_t pages_that_fit = (free - model.weight_bytes - working) / page_bytes;
  if (pages_for(options.context) <= pages_that_fit) return options;

  if (!context_given && pages_that_fit * kPageTokens >= kLeastFittedContext) {
    options.context = pages_that_fit * kPageTokens;
    log_info("the context is cut from {} to {} tokens to fit in memory", model.trained_context, options.context);
    return options;
  }
  const int64_t tokens = context_given ? options.context : std::min(options.context, kLeastFittedContext);
  throw OutOfMemory(fmt::format(
      "not enough memory on {}: {} is free, but the weights take {}, a cache of {} tokens {} and working space {}; {}",
      backend.device().id, format_bytes(free), format_bytes(model.weight_bytes), tokens,
      format_bytes(pages_for(tokens) * page_bytes), format_bytes(working),
      model.weight_bytes < free ? "lower -c or -ub, or quantize the cache with -ctk and -ctv" : "use a smaller file"));
}

}  // namespace temper
