#include <filesystem>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/generator_flags.h"
#include "cli/sampling_flags.h"
#include "cli/server_flags.h"
#include "core/log.h"
#include "models/architecture.h"

namespace temper {
namespace {

constexpr int64_t kUsualSequences = 32;
constexpr int64_t kRecurrentSequences = 4;  // Each takes the memory of a state, whether it is used or not.

class ServeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_.declare(flags);
    flags_.declare_sizes(flags);
    flags.add("-np,--parallel", sequences_, "Replies generated at once; -1 is 32, or 4 for a recurrent model")
        .range(-1, 1024);
    flags.add("--no-cache-prompt", skip_cache_, "Reuse an earlier prompt only where a request asks for that");
    flags.add("--lora-init-without-apply", skip_adapters_, "Start every adapter at the scale 0");
    flags.add("-a,--alias", name_, "The model's name for clients").shown_as("NAME");
    declare_server(flags, options_);
    flags.add("--chat-template", template_, "A Jinja template, or chatml, in place of the model's");
    flags.add("--chat-template-file", template_path_, "The same, from a file").shown_as("FILE");
    declare_chat_defaults(flags, chat_defaults_);
    declare_sampling(flags, defaults_);
    defaults_.sampling.seed = server::kRandomSeed;
    declare_needless(flags);
  }

  int run() override {
    if (!flags_.engine.model.given()) throw UsageError("give a model with -m or -hf");
    if (!template_.empty() && template_ != "chatml" && template_.find('{') == std::string::npos) {
      throw UsageError("--chat-template takes a Jinja template or chatml; for a file, use --chat-template-file");
    }
    if (name_.empty()) name_ = default_name();
    defaults_.reuse_prefix = !skip_cache_;
    read_key_variables(options_);

    server::Server server(options_);
    log_info("listening on {}", server.url());
    if (!template_path_.empty()) template_ = read_template_file(template_path_);
    flags_.engine.model = {.file = flags_.engine.model.path()};
    flags_.options.sequences = sequences_ > 0 ? sequences_ : default_sequences();
    flags_.options.cached_sequences = 2 * std::max(flags_.options.sequences, kUsualSequences);
    const LoadedModels loaded = flags_.load(WithTokenizer::Yes);
    const EngineOptions fitted = loaded.fit(flags_.engine.options);
    const Checkpoint& checkpoint = loaded.target.checkpoint;
    const Sampler checked(defaults_.sampling, loaded.target.model.vocabulary());  // Or every request would fail.
    const Tokenizer tokenizer(checkpoint.metadata);
    const ChatFormat chat(ChatTemplate(checkpoint.metadata, template_));
    const grammar::TokenTrie trie(tokenizer, chat.markers(tokenizer));
    Runner runner(loaded, fitted, &tokenizer);
    if (!flags_.engine.skip_warm_up) runner.warm_up();

    const server::Service service{.name = name_,
                                  .path = checkpoint.path,
                                  .model = loaded.target.model,
                                  .tokenizer = tokenizer,
                                  .chat = chat,
                                  .trie = trie,
                                  .context = runner.context(),
                                  .sequences = flags_.options.sequences,
                                  .adapter_paths = flags_.engine.adapters.paths,
                                  .defaults = defaults_,
                                  .chat_defaults = chat_defaults_};
    server.serve(service, runner.generator(), skip_adapters_ ? AdapterScales() : loaded.target.adapter_scales);
    return 0;
  }

 private:
  int64_t default_sequences() const {
    const Checkpoint checkpoint = open_checkpoint(flags_.engine.model.file, WithTokenizer::No);
    return load_model(checkpoint).is_recurrent() ? kRecurrentSequences : kUsualSequences;
  }

  std::string default_name() const {
    const ModelFlags& model = flags_.engine.model;
    if (!model.repository.empty()) return model.repository;
    const std::filesystem::path path = std::filesystem::absolute(model.file).lexically_normal();
    return (path.has_filename() ? path : path.parent_path()).filename();
  }

  GeneratorFlags flags_;
  server::ServerOptions options_;
  Request defaults_;
  Json chat_defaults_ = Json::object();
  int64_t sequences_ = -1;
  std::string name_;
  std::string template_;
  std::string template_path_;
  bool skip_cache_ = false;
  bool skip_adapters_ = false;
};

const CommandRegistration<ServeCommand> kServe("serve", "Serve a model over HTTP, with OpenAI's API");

}  // namespace
}  // namespace temper
