#include "api/session.h"

#include <unistd.h>

#include "api/boundary.h"

namespace temper::api {

Session::Parts::Parts(const GeneratorChoice& choice)
    : loaded(load_and_place(choice, WithTokenizer::Yes)),
      tokenizer(loaded.target.checkpoint.metadata),
      runner(loaded, loaded.fit(choice.target.options), &tokenizer) {
  runner.warm_up();
}

std::shared_ptr<Session> Session::open(const GeneratorChoice& choice, std::string chat_template) {
  const auto close = [](Session* closed) {
    if (!closed->is_forked()) delete closed;
  };
  std::shared_ptr<Session> session(new Session(std::move(chat_template)), close);
  std::promise<void> opened;
  std::future<void> outcome = opened.get_future();
  session->thread_ = std::thread(&Session::run, session.get(), choice, std::move(opened));
  outcome.get();
  if (!session->template_source_.empty()) checking_arguments([&] { session->chat_template(); });
  return session;
}

Session::Session(std::string chat_template) : process_(::getpid()), template_source_(std::move(chat_template)) {}

Session::~Session() {
  engine_.stop();
  if (thread_.joinable()) thread_.join();
}

void Session::run(const GeneratorChoice& choice, std::promise<void> opened) {
  try {
    parts_.emplace(choice);
  } catch (...) {
    return opened.set_exception(std::current_exception());
  }
  opened.set_value();

  try {
    engine_.run(parts_->runner.generator());
    parts_.reset();
  } catch (...) {
    const std::scoped_lock lock(channels_mutex_);
    breakdown_ = std::current_exception();
    for (const auto& channel : unfinished_) channel->fail(breakdown_);
  }
}

const ChatTemplate& Session::chat_template() {
  const std::scoped_lock lock(template_mutex_);
  if (!template_) template_.emplace(parts_->loaded.target.checkpoint.metadata, template_source_);
  return *template_;
}

// The generator would refuse the same, but only between two steps, for which the caller should not have to wait.
void Session::validate(const Request& request) {
  require_argument(!request.prompt.empty(), "the prompt is empty");
  require_argument(std::ssize(request.prompt) <= context(), "the prompt has {} tokens, but the context holds {}",
                   request.prompt.size(), context());
  checking_arguments([&] {
    parts_->runner.engine().require_known(request.prompt, {});
    const Sampler checked(request.sampling, model().vocabulary());
  });
}

std::shared_ptr<Channel> Session::submit(Request request) {
  refuse_fork();
  validate(request);
  auto channel = std::make_shared<Channel>();
  request.on_token = [channel](int, Token token, std::string_view text) { channel->push(token, text); };
  request.on_finish = [this, channel](int, const Generation& generation) {
    channel->finish(generation);
    forget(channel);
  };

  const std::scoped_lock lock(channels_mutex_);
  if (breakdown_ != nullptr) std::rethrow_exception(breakdown_);
  unfinished_.insert(channel);
  engine_.post([this, channel, request = std::move(request)](Generator& generator) mutable {
    try {
      channel->request = generator.submit(std::move(request));
    } catch (...) {
      channel->fail(std::current_exception());
      forget(channel);
    }
  });
  return channel;
}

void Session::forget(const std::shared_ptr<Channel>& channel) {
  const std::scoped_lock lock(channels_mutex_);
  unfinished_.erase(channel);
}

void Session::cancel(const std::shared_ptr<Channel>& channel) {
  channel->cancel();
  engine_.post([channel](Generator& generator) {
    if (channel->request) generator.cancel(*channel->request);
  });
}

bool Session::is_forked() const { return ::getpid() != process_; }

void Session::refuse_fork() const {
  require_argument(!is_forked(), "the model was opened before this process was forked: open it again here");
}

}  // namespace temper::api
