// Generating.

#include <random>

#include "api/boundary.h"
#include "api/session.h"

struct temper_stream {
  std::shared_ptr<temper::api::Session> session;
  std::shared_ptr<temper::api::Channel> channel;
};

namespace temper::api {
namespace {

temper_generate_options defaults() {
  const SamplingOptions usual;
  return {.max_tokens = -1,
          .seed = -1,
          .temperature = usual.temperature,
          .top_k = usual.top_k,
          .top_p = usual.top_p,
          .min_p = usual.min_p,
          .repeat_last_n = usual.repeat_last_n,
          .repeat_penalty = usual.repeat_penalty,
          .frequency_penalty = usual.frequency_penalty,
          .presence_penalty = usual.presence_penalty};
}

SamplingOptions sampling_of(const temper_generate_options& options) {
  require_range(options.seed, -1, UINT32_MAX, "seed");
  require_range(options.repeat_last_n, -1, INT32_MAX, "repeat_last_n");
  return {.temperature = options.temperature,
          .top_k = options.top_k,
          .top_p = options.top_p,
          .min_p = options.min_p,
          .seed = options.seed < 0 ? std::random_device()() : static_cast<uint32_t>(options.seed),
          .repeat_last_n = options.repeat_last_n,
          .repeat_penalty = options.repeat_penalty,
          .frequency_penalty = options.frequency_penalty,
          .presence_penalty = options.presence_penalty};
}

Request request_of(std::span<const Token> prompt, const temper_generate_options& options, const Model& model) {
  require_flags(options.flags, TEMPER_GENERATE_IGNORE_EOS);
  require_range(options.max_tokens, -1, INT64_MAX, "max_tokens");
  Request request{.prompt = {prompt.begin(), prompt.end()},
                  .sampling = sampling_of(options),
                  .max_tokens = options.max_tokens,
                  .ignore_eos = (options.flags & TEMPER_GENERATE_IGNORE_EOS) != 0};
  for (const char* stop : array_of(options.stop, options.stop_count, "stop")) {
    request.text.stop.emplace_back(&not_null(stop, "a stop string"));
  }
  const std::span scales = array_of(options.adapter_scales, options.adapter_scale_count, "adapter_scales");
  if (!scales.empty()) {
    require_argument(std::ssize(scales) == model.adapter_count, "there are {} adapter scales for {} adapters",
                     scales.size(), model.adapter_count);
    request.adapters = checking_arguments([&] { return AdapterScales({scales.begin(), scales.end()}); });
  }
  return request;
}

}  // namespace
}  // namespace temper::api

using namespace temper::api;

void temper_generate_options_init(temper_generate_options* options, size_t size) {
  init_options(options, size, defaults());
}

temper_status temper_generate(temper_model* model, const temper_token* prompt, size_t prompt_count,
                              const temper_generate_options* options, temper_stream** stream) {
  return guard([&] {
    temper_stream*& result = cleared(stream, "stream");
    auto started = std::make_unique<temper_stream>();
    started->session = not_null(model, "model").session;
    const temper_generate_options known = read_options(options, defaults(), "temper_generate_options");
    Session& session = *started->session;
    started->channel = session.submit(request_of(array_of(prompt, prompt_count, "prompt"), known, session.model()));
    result = started.release();
  });
}

temper_status temper_stream_next(temper_stream* stream, int32_t timeout_ms, const temper_piece** piece) {
  const temper_status status = guard([&] {
    const temper_piece*& result = cleared(piece, "piece");
    not_null(stream, "stream").session->refuse_fork();
    result = stream->channel->next(timeout_ms);
  });
  return status == TEMPER_OK && *piece == nullptr ? TEMPER_TIMED_OUT : status;
}

void temper_stream_cancel(temper_stream* stream) {
  if (stream == nullptr || stream->session->is_forked()) return;
  guard([&] { stream->session->cancel(stream->channel); });
}

void temper_stream_close(temper_stream* stream) {
  if (stream == nullptr || stream->session->is_forked()) return;
  temper_stream_cancel(stream);
  delete stream;
}
