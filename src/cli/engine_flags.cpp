#include "cli/engine_flags.h"

#include "core/log.h"

namespace temper {
namespace {

void declare_kv_type(Flags& flags, std::string names, DType& target, std::string_view what) {
  const auto assign = [&target](const std::string& name) { target = *dtype_from_name(name); };
  flags.add_callback(std::move(names), assign, fmt::format("The type of the cached {} (default: f16)", what))
      .one_of({std::begin(kCacheTypeNames), std::end(kCacheTypeNames)});
}

}  // namespace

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

void EngineFlags::declare_runs(Flags& flags) {
  flags.add("-ub,--ubatch-size", options.chunk_rows, "Prompt tokens in one run; 0 is 4096 on a GPU and 512 on the CPU")
      .range(0, kMaxChunkRows);
  flags.add("-b,--batch-size", options.max_chunk_rows, "An upper bound on -ub").at_least(1);
  flags.add("--no-warmup", skip_warm_up, "Leave out the trial run that comes before generating");
}

void EngineFlags::refuse_model_flags() const {
  const KvTypes usual;
  const std::string flag = !adapters.paths.empty()                   ? "--lora"
                           : options.kv_types.keys != usual.keys     ? "-ctk"
                           : options.kv_types.values != usual.values ? "-ctv"
                                                                     : placement.last_given;
  if (!flag.empty()) throw UsageError(fmt::format("{} applies only to a model: name one with -m", flag));
}

ModelChoice EngineFlags::choice() const {
  return {.path = model.path(),
          .adapter_paths = adapters.paths,
          .adapter_scales = adapters.scales,
          .device = device,
          .placement = placement.given,
          .report_placement = !placement.last_given.empty(),
          .options = options,
          .mtp = mtp};
}

}  // namespace temper
