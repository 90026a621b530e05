#include "cli/engine_flags.h"

#include "core/log.h"
#include "models/key_bias.h"

namespace temper {
namespace {

void declare_kv_type(Flags& flags, std::string names, DType& target, std::string_view what) {
  const auto assign = [&target](const std::string& name) { target = *dtype_from_name(name); };
  flags.add_callback(std::move(names), assign, fmt::format("The type of the cached {} (default: f16)", what))
      .one_of({"f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"});
}

}  // namespace

EngineOptions LoadedModel::fit(EngineOptions options) const {
  options.adapters = adapter_scales;
  return placed->fit(std::move(options));
}

void EngineFlags::declare(Flags& flags) {
  model.declare(flags);
  adapters.declare(flags);
  device.declare(flags);
  placement.declare(flags);
  const auto note_flash = [](const std::string& text) {
    if (text == "off" || text == "0") log_warning("-fa {} has no effect: attention is always flash attention", text);
  };
  flags.add_callback("-fa,--flash-attn", note_flash, "Flash attention, which is always on")
      .one_of({"on", "off", "auto", "1", "0"})
      .bare("on");
  declare_kv_type(flags, "-ctk,--cache-type-k", options.kv_types.keys, "keys");
  declare_kv_type(flags, "-ctv,--cache-type-v", options.kv_types.values, "values");
}

void EngineFlags::declare_chunk(Flags& flags) {
  flags.add("-ub,--ubatch-size", options.chunk_rows, "Prompt tokens in one run; 0 is 4096 on a GPU and 512 on the CPU")
      .range(0, kMaxChunkRows);
  flags.add("-b,--batch-size", options.max_chunk_rows, "An upper bound on -ub").at_least(1);
}

void EngineFlags::refuse_model_flags() const {
  const KvTypes usual;
  const std::string flag = !adapters.paths.empty()                   ? "--lora"
                           : options.kv_types.keys != usual.keys     ? "-ctk"
                           : options.kv_types.values != usual.values ? "-ctv"
                                                                     : placement.last_given;
  if (!flag.empty()) throw UsageError(fmt::format("{} applies only to a model: name one with -m", flag));
}

LoadedModel EngineFlags::load(WithTokenizer tokenizer, const LoadedModel* draft) const {
  LoadedModel loaded{.checkpoint = open_checkpoint(model.path(), tokenizer)};
  loaded.model = load_model(loaded.checkpoint, adapters.open(loaded.checkpoint), mtp);
  loaded.adapter_scales = AdapterScales(adapters.scales);
  warn_of_key_bias(loaded.checkpoint, options.kv_types.keys);
  const PlacementRequest request = placement.request(device);
  EngineOptions wanted = options;
  wanted.adapters = loaded.adapter_scales;
  const auto beside = draft != nullptr ? draft->placed : nullptr;
  const std::shared_ptr<DeviceSet> devices = beside ? beside->devices() : devices_for(request, device);
  loaded.placed = std::make_shared<PlacedModel>(loaded.model, devices, request, wanted, beside);
  loaded.device = loaded.placed->device();
  const bool had_a_choice = !request.gpus.empty() || !placement.last_given.empty() || !request.rules.empty();
  for (const std::string& line : loaded.placed->report()) {
    const std::string text = (is_draft ? "for the draft, " : "") + line;
    had_a_choice ? log_info("{}", text) : log_debug("{}", text);
  }
  return loaded;
}

}  // namespace temper
