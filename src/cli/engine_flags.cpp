#include "cli/engine_flags.h"

#include "core/log.h"
#include "engine/placement/fit.h"
#include "models/key_bias.h"

namespace temper {
namespace {

void declare_kv_type(Flags& flags, std::string names, DType& target, std::string_view what) {
  const auto assign = [&target](const std::string& name) { target = *dtype_from_name(name); };
  flags.add_callback(std::move(names), assign, fmt::format("The type of the cached {} (default: f16)", what))
      .one_of({"f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0"});
}

// -ngl chooses between the CPU and a GPU. As in llama.cpp, any value is accepted where there is no GPU.
OpenedDevice open_for_layers(DeviceFlags flags, std::optional<int64_t> gpu_layers, int64_t layers) {
  if (gpu_layers == 0) flags.name = "cpu";
  OpenedDevice device = flags.open();
  if (gpu_layers > 0 && gpu_layers < layers && device.backend->device().id != "cpu") {
    fail("-ngl {} would split the model's {} layers between devices, which is not supported; use 0, or at least {}",
         *gpu_layers, layers, layers);
  }
  return device;
}

}  // namespace

EngineOptions LoadedModel::fit(EngineOptions options) const {
  options.adapters = adapter_scales;
  return fit_to_device(model, *device.backend, std::move(options));
}

void EngineFlags::declare(Flags& flags) {
  model.declare(flags);
  adapters.declare(flags);
  device.declare(flags);
  const auto assign_layers = [this](const std::string& text) {
    gpu_layers = text == "all" || text == "auto" ? -1 : Flag().to_integer(text, -2, kMaxContext);
  };
  flags.add_callback("-ngl,--gpu-layers,--n-gpu-layers", assign_layers, "0 runs on the CPU; all layers, on the GPU")
      .shown_as("N");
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

LoadedModel EngineFlags::load(WithTokenizer tokenizer) const {
  LoadedModel loaded{.checkpoint = open_checkpoint(model.path(), tokenizer)};
  loaded.model = load_model(loaded.checkpoint, adapters.open(loaded.checkpoint), mtp);
  loaded.adapter_scales = AdapterScales(adapters.scales);
  warn_of_key_bias(loaded.checkpoint, options.kv_types.keys);
  loaded.device = open_for_layers(device, gpu_layers, std::ssize(loaded.model.blocks));
  const DeviceInfo& chosen = loaded.device.backend->device();
  log_debug("{}: {} layers, {}, on {} ({})", loaded.checkpoint.path, loaded.model.blocks.size(),
            format_bytes(loaded.model.weight_bytes), chosen.id, chosen.description);
  return loaded;
}

}  // namespace temper
