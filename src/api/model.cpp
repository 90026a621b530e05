// Opening a model.

#include <fmt/ranges.h>

#include "api/boundary.h"
#include "api/session.h"
#include "files/file_io.h"
#include "files/hub.h"

namespace temper::api {
namespace {

constexpr temper_model_options kDefaults{.parallel = 4, .gpu_layers = -1, .max_draft = kMaxDraft};
constexpr int64_t kMaxParallel = 1024;

std::string text_of(const char* given) { return given != nullptr ? given : ""; }

DType cache_type(const char* given, const char* name) {
  const std::string text = text_of(given);
  const std::optional<DType> type = text.empty() ? KvTypes{}.keys : dtype_from_name(text);
  const auto is_type = [&](std::string_view known) { return dtype_from_name(known) == type; };
  require_argument(std::ranges::any_of(kCacheTypeNames, is_type), "{} is '{}'; it must be one of {}", name, text,
                   fmt::join(kCacheTypeNames, ", "));
  return *type;
}

Speculation speculation_of(const temper_model_options& options) {
  const bool has_draft = !text_of(options.draft).empty();
  const std::string name = text_of(options.speculation);
  if (name.empty()) return has_draft ? Speculation::DraftModel : Speculation::None;
  const std::optional<Speculation> named = speculation_from_name(name);
  require_argument(named.has_value(), "speculation is '{}'; it must be one of {}", name,
                   fmt::join(kSpeculationNames, ", "));
  require_argument(has_draft == (named == Speculation::DraftModel), "the speculation '{}' {} draft model", name,
                   has_draft ? "has no" : "needs a");
  return *named;
}

// Taken for a template, a name or a path would be the whole of every prompt.
std::string template_of(const temper_model_options& options) {
  std::string source = text_of(options.chat_template);
  require_argument(source.empty() || source == "chatml" || source.find('{') != std::string::npos,
                   "chat_template is {}; it must be the source of a Jinja template, or chatml", quote(source));
  return source;
}

ModelChoice target_of(const char* path, const temper_model_options& options) {
  require_range(options.context, 0, kMaxContext, "context");
  require_range(options.threads, 0, kMaxThreads, "threads");
  require_range(options.gpu_layers, -1, kEveryLayer, "gpu_layers");
  ModelChoice target{.path = &not_null(path, "path"),
                     .device = {.name = text_of(options.device), .options = {.threads = options.threads}},
                     .options = {.context = options.context,
                                 .kv_types = {cache_type(options.cache_type_k, "cache_type_k"),
                                              cache_type(options.cache_type_v, "cache_type_v")}}};
  if (options.gpu_layers >= 0) target.placement.gpu_layers = options.gpu_layers;
  for (const temper_adapter& adapter : array_of(options.adapters, options.adapter_count, "adapters")) {
    target.adapter_paths.emplace_back(&not_null(adapter.path, "an adapter's path"));
    target.adapter_scales.push_back(adapter.scale);
  }
  checking_arguments([&] { return AdapterScales(target.adapter_scales); });
  return target;
}

GeneratorChoice choice_of(const char* path, const temper_model_options& options) {
  require_range(options.parallel, 1, kMaxParallel, "parallel");
  require_range(options.max_draft, 0, kMaxDraft, "max_draft");
  require_range(options.min_draft, 0, options.max_draft, "min_draft");
  return {.target = target_of(path, options),
          .options = {.sequences = options.parallel,
                      .cached_sequences = 2 * options.parallel,
                      .draft_bounds = {.least = static_cast<int>(options.min_draft), .most = options.max_draft}},
          .speculation = speculation_of(options),
          .draft_path = text_of(options.draft)};
}

}  // namespace
}  // namespace temper::api

using namespace temper::api;

void temper_model_options_init(temper_model_options* options, size_t size) { init_options(options, size, kDefaults); }

temper_status temper_download(const char* reference, char** path) {
  return guard([&] {
    char*& result = cleared(path, "path");
    result = copy_for_caller<char>(temper::resolve_hub_model(&not_null(reference, "reference")));
  });
}

temper_status temper_model_open(const char* path, const temper_model_options* options, temper_model** model) {
  return guard([&] {
    temper_model*& result = cleared(model, "model");
    const temper_model_options known = read_options(options, kDefaults, "temper_model_options");
    result = new temper_model{Session::open(choice_of(path, known), template_of(known))};
  });
}

void temper_model_close(temper_model* model) { delete model; }

int64_t temper_model_context(const temper_model* model) { return model != nullptr ? model->session->context() : 0; }

int64_t temper_model_vocabulary_size(const temper_model* model) {
  return model != nullptr ? model->session->model().vocabulary() : 0;
}

const char* temper_model_device(const temper_model* model) {
  return model != nullptr ? model->session->device().c_str() : "";
}
