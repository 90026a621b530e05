#include "engine/loading/loaded_model.h"

#include "core/log.h"
#include "models/adapter.h"
#include "models/key_bias.h"

namespace temper {
namespace {

std::vector<Adapter> open_adapters(const std::vector<std::string>& paths, const Checkpoint& base) {
  std::vector<Adapter> adapters;
  adapters.reserve(paths.size());
  for (const std::string& path : paths) adapters.push_back(open_adapter(path, base));
  return adapters;
}

}  // namespace

EngineOptions LoadedModel::fit(EngineOptions options) const {
  options.adapters = adapter_scales;
  return placed->fit(std::move(options));
}

LoadedModel load_and_place(const ModelChoice& choice, WithTokenizer tokenizer, const LoadedModel* draft) {
  LoadedModel loaded{.checkpoint = open_checkpoint(choice.path, tokenizer)};
  loaded.model = load_model(loaded.checkpoint, open_adapters(choice.adapter_paths, loaded.checkpoint), choice.mtp);
  loaded.adapter_scales = AdapterScales(choice.adapter_scales);
  warn_of_key_bias(loaded.checkpoint, choice.options.kv_types.keys);

  const PlacementRequest request = choice.device.complete(choice.placement);
  EngineOptions wanted = choice.options;
  wanted.adapters = loaded.adapter_scales;
  const auto beside = draft != nullptr ? draft->placed : nullptr;
  const std::shared_ptr<DeviceSet> devices = beside ? beside->devices() : choice.device.devices_for(request);
  loaded.placed = std::make_shared<PlacedModel>(loaded.model, devices, request, wanted, beside);
  loaded.device = loaded.placed->device();

  const bool had_a_choice = choice.report_placement || !request.gpus.empty() || !request.rules.empty();
  for (const std::string& line : loaded.placed->report()) {
    const std::string text = (choice.is_draft ? "for the draft, " : "") + line;
    had_a_choice ? log_info("{}", text) : log_debug("{}", text);
  }
  return loaded;
}

}  // namespace temper
