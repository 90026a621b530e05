#include "backends/metal/pipelines.h"

#include <bit>

#include "core/error.h"
#include "core/log.h"

namespace temper::metal {
namespace {

// Registers limit a pipeline's threads, but no Apple GPU is known to go below this.
constexpr int kThreadsAlwaysAllowed = 256;

// The compiler's report has many lines, and may open with warnings.
std::string first_error(const std::string& report) {
  const size_t error = report.find("error:");
  const size_t start = error == std::string::npos ? 0 : report.rfind('\n', error) + 1;
  return report.substr(start, report.find('\n', start) - start);
}

}  // namespace

bool Pipelines::admits(const Kernel& kernel) {
  return kernel.threadgroup_bytes <= device_.max_threadgroup_bytes &&
         (kernel.threads <= kThreadsAlwaysAllowed || kernel.threads <= compiled(kernel).max_threads);
}

Id Pipelines::get(const Kernel& kernel) {
  const Pipeline& pipeline = compiled(kernel);
  require(kernel.threads <= pipeline.max_threads, "Metal kernel {} needs {} threads a threadgroup; {} allows it {}",
          kernel.name, kernel.threads, device_.name, pipeline.max_threads);
  require(kernel.threadgroup_bytes <= device_.max_threadgroup_bytes,
          "Metal kernel {} needs {} bytes of threadgroup memory; {} has {}", kernel.name, kernel.threadgroup_bytes,
          device_.name, device_.max_threadgroup_bytes);
  return pipeline.state;
}

const Pipelines::Pipeline& Pipelines::compiled(const Kernel& kernel) {
  const Key key{kernel.name, std::bit_cast<Key::second_type>(kernel.constants)};
  if (const auto found = cache_.find(key); found != cache_.end()) return found->second;

  const Api& api = device_.api;
  const Ref pool = api.autorelease_pool();
  if (!library_) library_ = load_library();
  const Ref constants = api.create("MTLFunctionConstantValues");
  api.set_constants(constants, key.second.data(), kDataTypeInt, {0, key.second.size()});

  Id error = nullptr;
  const Ref function = api.own(api.new_function(library_, api.string(kernel.name), constants, &error));
  Ref state = api.own(function ? api.new_pipeline(device_.handle, function, &error) : nullptr);
  if (!state) fail("Metal could not compile kernel {}: {}", kernel.name, first_error(api.cause(error)));
  const UInteger width = api.execution_width(state);
  require(width == shader::kSimdWidth, "Metal kernel {} got simdgroups of {} threads, not 32", kernel.name, width);
  const auto max_threads = static_cast<int>(api.max_threads(state));
  return cache_.emplace(key, Pipeline{std::move(state), max_threads}).first->second;
}

Ref Pipelines::load_library() const {
  const Api& api = device_.api;
  Id error = nullptr;
  if (!code_.metallib.empty()) {
    const Ref data = api.own(api.runtime->create_data(code_.metallib.data(), code_.metallib.size()));
    if (Ref library = api.own(api.new_library_from_data(device_.handle, data, &error))) return library;
    log_debug("Metal refused the precompiled kernels, so their source is compiled: {}", api.cause(error));
  }

  // Fast math would lose the infinities that masks are made of.
  const Ref options = api.create("MTLCompileOptions");
  api.set_language_version(options, kLanguageVersion3_0);
  if (api.set_math_mode.understood_by(options)) {
    api.set_math_mode(options, kMathModeSafe);
    api.set_math_functions(options, kMathFloatingPointFunctionsPrecise);
  } else {
    api.set_fast_math(options, false);
  }
  Ref library = api.own(api.new_library_from_source(device_.handle, api.string(code_.source), options, &error));
  if (!library) {
    const std::string report = api.cause(error);
    log_debug("{}", report);
    fail("Metal could not compile the kernels (--device cpu does without them): {}", first_error(report));
  }
  return library;
}

}  // namespace temper::metal
