#include "cli/sampling_flags.h"

#include <cmath>
#include <random>

namespace temper {
namespace {

// "15043+1.5", "15043-1" or "15043-inf".
void add_logit_bias(SamplingOptions& sampling, const std::string& text) {
  const size_t sign = text.find_first_of("+-");
  require(sign != std::string::npos && sign > 0, "'{}' is not TOKEN+BIAS or TOKEN-BIAS", text);
  const Flag plain;
  const auto token = static_cast<Token>(plain.to_integer(text.substr(0, sign), 0, INT32_MAX));
  const std::string bias = text.substr(sign);
  sampling.logit_bias[token] += bias == "-inf" ? -INFINITY : static_cast<float>(plain.to_number(bias));
}

}  // namespace

void declare_sampling(Flags& flags, Request& request) {
  SamplingOptions& sampling = request.sampling;
  sampling.seed = std::random_device()();
  const auto set_seed = [&sampling](const std::string& text) {
    const int64_t seed = Flag().to_integer(text, -1, UINT32_MAX);
    if (seed >= 0) sampling.seed = static_cast<uint32_t>(seed);
  };
  const auto add_bias = [&sampling](const std::string& text) { add_logit_bias(sampling, text); };

  flags.add("-n,--n-predict", request.max_tokens, "The most tokens to generate; -1 for no limit").at_least(-2);
  flags.add("-r,--reverse-prompt", request.text.stop, "A stop string; may be repeated");
  flags.add("--ignore-eos", request.ignore_eos, "Never draw a token that ends the reply");
  flags.add_callback("-s,--seed", set_seed, "The seed (default: -1, a random one)").shown_as("N");
  flags.add("--temp,--temperature", sampling.temperature, "The temperature; 0 takes the likeliest token");
  flags.add("--top-k", sampling.top_k, "Keep this many tokens; 0 for all");
  flags.add("--top-p", sampling.top_p, "Keep tokens up to this total probability").range(0, 1);
  flags.add("--min-p", sampling.min_p, "Keep tokens at least this likely, against the best").range(0, 1);
  flags.add("--repeat-last-n", sampling.repeat_last_n, "Latest tokens that the penalties count; -1 for all")
      .at_least(-1);
  flags.add("--repeat-penalty", sampling.repeat_penalty, "Divides the logit of a repeated token").at_least(0.001);
  flags.add("--frequency-penalty", sampling.frequency_penalty, "Taken off a logit for each occurrence");
  flags.add("--presence-penalty", sampling.presence_penalty, "Taken off a logit if the token has occurred");
  flags.add_callback("-l,--logit-bias", add_bias, "Added to a token's logit; may be repeated")
      .shown_as("TOKEN(+|-)BIAS");
}

}  // namespace temper
