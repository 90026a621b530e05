#include "models/convert.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

#include "cli/command.h"
#include "core/log.h"
#include "files/hub.h"
#include "files/progress.h"
#include "models/convert_adapter.h"
#include "models/peft.h"

namespace temper {
namespace {

std::atomic<bool> interrupted;

// Stopping by an exception, not by the signal, removes the unfinished file. A signal that is ignored stays so.
void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, [](int) { interrupted = true; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

std::string find_base(const Adapter& adapter) {
  const std::string& name = adapter.base_model;
  require(!name.empty(), "{} does not name its base model: give --base", adapter.path);
  try {
    return path_exists(name) ? name : resolve_hub_model(name);
  } catch (const Error& error) {
    fail("cannot find the adapter's base model {}, so give --base: {}", quote(name), error.what());
  }
}

class ConvertCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("IN", input_, "A Hugging Face folder, a PEFT adapter's folder or a GGUF file").required();
    flags.add("OUT", output_, "The GGUF file to write").required();
    flags.add("--type", type_, "One of " + mix_names() + " (default: Q4_K_M, or F16 for an adapter)").shown_as("MIX");
    flags.add("--base", base_, "The model that an adapter is for, if not the one that it names").shown_as("MODEL");
    flags.add("-t,--threads", threads_, "Threads that encode").range(1, 1024);
  }

  int run() override {
    if (is_peft_folder(input_)) return write_adapter();
    if (base_) throw UsageError(fmt::format("--base is for adapters, and {} is not a PEFT folder", input_));
    const Mix& mix = chosen_mix("Q4_K_M");
    const Checkpoint source = open_checkpoint(input_);
    catch_interrupts();
    std::optional<ProgressBar> progress;
    const auto show = [&](int64_t done_bytes, int64_t total_bytes) {
      require(!interrupted, "interrupted: {} was not written", output_);
      if (!progress) progress.emplace(output_, total_bytes);
      progress->update(done_bytes);
    };
    const ConvertResult result = convert(source, mix, output_, {.threads = threads_, .on_progress = show});
    progress.reset();
    log_info(
        "wrote {}: {}, {}, {:.2f} bits a weight", output_, mix.name, format_bytes(result.file_bytes),
        8.0 * static_cast<double>(result.tensor_bytes) / static_cast<double>(std::max<int64_t>(result.weights, 1)));
    return 0;
  }

 private:
  int write_adapter() const {
    const Mix& mix = chosen_mix("F16");
    const DType dtype = is_float(mix.base) ? mix.base : DType::F16;
    if (dtype != mix.base) log_warning("an adapter is not quantized: writing F16, not {}", mix.name);
    const Adapter adapter = read_adapter(input_);
    const Checkpoint base = open_checkpoint(base_ ? *base_ : find_base(adapter), WithTokenizer::No);
    const int64_t bytes = convert_adapter(adapter, base, dtype, output_);
    log_info("wrote {}: an adapter for {} matrices, {}, {}", output_, adapter.matrices.size(), name_of(dtype),
             format_bytes(bytes));
    return 0;
  }

  const Mix& chosen_mix(const char* fallback) const {
    try {
      return find_mix(type_.value_or(fallback));
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
  }

  std::string input_;
  std::string output_;
  std::optional<std::string> type_;
  std::optional<std::string> base_;
  int threads_ = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
};

const CommandRegistration<ConvertCommand> kConvert("convert", "Write a model or an adapter as GGUF, quantized or not");

}  // namespace
}  // namespace temper
