#include <atomic>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/generator_flags.h"
#include "cli/line_reader.h"
#include "cli/prompt_file.h"
#include "cli/sampling_flags.h"
#include "core/log.h"
#include "text/chat.h"

namespace temper {
namespace {

constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int64_t kChatCheckpoints = 4;

std::atomic<bool> interrupted = false;

// Ctrl-C then ends the reply, or a wait for input, instead of the process.
void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, nullptr);
}

std::string as_json(const Generation& reply) {
  Json timings;
  reply.visit_timings([&](const char* name, auto value) { timings[name] = value; });
  return Json{{"text", reply.text}, {"tokens", reply.tokens}, {"timings", timings}}.dump();
}

void log_speed(const Generation& reply) {
  const std::string drafts = reply.drafted_tokens > 0
                                 ? fmt::format("; drafts: {} of {} kept", reply.accepted_tokens, reply.drafted_tokens)
                                 : "";
  log_info("[prompt: {} tokens, {:.1f} a second; reply: {} tokens, {:.1f} a second{}]", reply.prompt_tokens,
           reply.prompt_tokens_per_second(), reply.tokens.size(), reply.decode_tokens_per_second(), drafts);
}

class RunCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_.declare(flags);
    flags_.declare_sizes(flags);
    flags.add("-p,--prompt", prompt_, "Answer this and exit; with no prompt, chat");
    flags.add("-f,--file", prompt_path_, "Take the prompt from a file").shown_as("FILE");
    flags.add("-sys,--system-prompt", system_prompt_, "The system message");
    flags.add("--raw", raw_, "Continue the prompt as it is, without the chat template");
    flags.add("--json", json_, "Print each reply as one object: text, tokens and timings");
    declare_sampling(flags, request_);
  }

  int run() override {
    if (prompt_ && prompt_path_) throw UsageError("give -p or -f, not both");
    if (raw_ && !prompt_ && !prompt_path_) throw UsageError("--raw needs a prompt: give -p or -f");
    if (raw_ && system_prompt_) throw UsageError("--raw has no system message: leave out -sys");
    if (prompt_path_) prompt_ = read_prompt_file(*prompt_path_);
    if (!flags_.engine.model.given()) flags_.engine.model.repository = kDefaultModel;
    flags_.options.cached_sequences = prompt_ ? 0 : kChatCheckpoints;

    const LoadedModels loaded = flags_.load(WithTokenizer::Yes);
    const EngineOptions fitted = loaded.fit(flags_.engine.options);
    tokenizer_.emplace(loaded.target.checkpoint.metadata);
    if (!raw_) template_.emplace(loaded.target.checkpoint.metadata);
    start_conversation();
    std::vector<Token> prompt;
    if (prompt_) {
      prompt = raw_ ? tokenizer_->encode(*prompt_) : add_user_turn(*prompt_);
      require_prompt_fits(std::ssize(prompt), fitted.context);  // Before the weights are loaded, which takes a while.
    }

    Runner runner(loaded, fitted, &*tokenizer_);
    if (!flags_.engine.skip_warm_up) runner.warm_up();
    log_debug("context {}, seed {}", fitted.context, request_.sampling.seed);
    catch_interrupts();
    if (prompt_) {
      require(reply_to(runner, std::move(prompt)).finish != Finish::Cancelled, "interrupted");
    } else {
      chat(runner);
    }
    return 0;
  }

 private:
  void start_conversation() {
    messages_.clear();
    if (system_prompt_) messages_.push_back({"system", *system_prompt_});
  }

  std::vector<Token> add_user_turn(const std::string& text) {
    messages_.push_back({"user", text});
    return tokenizer_->encode_prompt(template_->render(messages_));
  }

  Generation reply_to(Runner& runner, std::vector<Token> prompt) const {
    Request request = request_;
    request.prompt = std::move(prompt);
    request.on_token = [this](int, Token, std::string_view text) {
      if (!json_ && !text.empty()) write_output(text);
    };
    Generation reply = generate(runner.generator(), std::move(request), [] { return interrupted.load(); });
    write_output(json_ ? as_json(reply) + '\n' : "\n");
    if (reply.finish == Finish::ContextFull)
      log_warning("the reply is cut short: the context of {} tokens is full", runner.context());
    log_speed(reply);
    return reply;
  }

  void chat(Runner& runner) {
    LineReader reader;
    if (reader.is_terminal()) log_info("Ctrl-C stops a reply, /clear starts again, and /exit or Ctrl-D leaves.");
    for (std::optional<std::string> line; (line = reader.read()) && *line != "/exit";) {
      if (*line == "/clear") start_conversation();
      if (*line == "/clear" || line->empty()) continue;
      std::vector<Token> prompt = add_user_turn(*line);
      if (reader.is_terminal() && std::ssize(prompt) > runner.context()) {
        log_warning("that does not fit in the context of {} tokens; /clear starts again", runner.context());
        messages_.pop_back();
        continue;
      }
      if (reader.is_terminal()) interrupted = false;
      const Generation reply = reply_to(runner, std::move(prompt));
      require(reader.is_terminal() || reply.finish != Finish::Cancelled, "interrupted");
      messages_.push_back({"assistant", reply.text});
    }
    require(reader.is_terminal() || !interrupted, "interrupted");
  }

  GeneratorFlags flags_;
  Request request_;
  std::optional<std::string> prompt_;
  std::optional<std::string> prompt_path_;
  std::optional<std::string> system_prompt_;
  bool raw_ = false;
  bool json_ = false;

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
  std::vector<ChatMessage> messages_;
};

const CommandRegistration<RunCommand> kRun("run", "Answer a prompt, or chat");

}  // namespace
}  // namespace temper
