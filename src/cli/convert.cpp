#include "models/convert.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

#include "cli/command.h"
#include "core/log.h"
#include "files/progress.h"

namespace temper {
namespace {

std::atomic<bool> interrupted;

// Stopping by an exception, not by the signal, removes the unfinished file. A signal that is ignored stays so.
void catch_interrupts() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, [](int) { interrupted = true; }) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

class ConvertCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("IN", input_, "A Hugging Face folder or a GGUF file").required();
    flags.add("OUT", output_, "The GGUF file to write").required();
    flags.add("--type", type_, "One of " + mix_names()).shown_as("MIX");
    flags.add("-t,--threads", threads_, "Threads that encode").range(1, 1024);
  }

  int run() override {
    const Mix& mix = chosen_mix();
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
  const Mix& chosen_mix() const {
    try {
      return find_mix(type_);
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
  }

  std::string input_;
  std::string output_;
  std::string type_ = "Q4_K_M";
  int threads_ = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
};

const CommandRegistration<ConvertCommand> kConvert("convert", "Write a model as GGUF, quantized or not");

}  // namespace
}  // namespace temper
