#pragma once

#include <sys/types.h>

#include <future>
#include <memory>
#include <set>
#include <thread>

#include "api/channel.h"
#include "engine/engine_thread.h"
#include "engine/loading/runner.h"
#include "text/chat.h"

namespace temper::api {

// An open model, and the thread that runs it. Only that thread touches the devices, so a caller's current CUDA device
// stays as it was. Every method is safe on any thread.
class Session {
 public:
  static std::shared_ptr<Session> open(const GeneratorChoice& choice, std::string chat_template);

  const Tokenizer& tokenizer() const { return parts_->tokenizer; }
  const ChatTemplate& chat_template();
  const Model& model() const { return parts_->loaded.target.model; }
  int64_t context() const { return parts_->runner.context(); }
  const std::string& device() const { return parts_->loaded.target.placed->main_device().backend->device().id; }

  // Throws InvalidArgument for a request that cannot be run.
  std::shared_ptr<Channel> submit(Request request);
  void cancel(const std::shared_ptr<Channel>& channel);

  // A process that was forked from the one that opened the model has none of its threads.
  bool is_forked() const;
  void refuse_fork() const;

 private:
  struct Parts {
    explicit Parts(const GeneratorChoice& choice);

    LoadedModels loaded;
    Tokenizer tokenizer;
    Runner runner;
  };

  explicit Session(std::string chat_template);
  ~Session();

  void run(const GeneratorChoice& choice, std::promise<void> opened);
  void validate(const Request& request);
  void forget(const std::shared_ptr<Channel>& channel);

  pid_t process_;
  std::optional<Parts> parts_;
  EngineThread engine_;
  std::thread thread_;

  std::mutex template_mutex_;
  std::string template_source_;
  std::optional<ChatTemplate> template_;  // Made on first use: a model with none, or a broken one, still generates.

  std::mutex channels_mutex_;
  std::set<std::shared_ptr<Channel>> unfinished_;
  std::exception_ptr breakdown_;  // What ended the thread early.
};

}  // namespace temper::api

struct temper_model {
  std::shared_ptr<temper::api::Session> session;
};
