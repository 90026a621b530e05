#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "files/file_io.h"

namespace temper {
namespace {

// YaRN leaves alone the pairs that turn many times within the original context, slows those that turn less than once
// by the whole factor, and blends the two in between.
void apply_yarn(Loader& loader, float base, float factor, std::span<float> frequencies) {
  const double pairs = static_cast<double>(frequencies.size());
  const int context = loader.size("rope.scaling.original_context_length", loader.size("context_length"));
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(context / (times * 2 * std::numbers::pi)) / std::log(base);
  };
  const double first = std::max(std::floor(pair_that_turns(loader.number("rope.scaling.yarn_beta_fast", 32))), 0.0);
  const double last =
      std::min(std::ceil(pair_that_turns(loader.number("rope.scaling.yarn_beta_slow", 1))), 2 * pairs - 1);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double slowed = std::clamp((static_cast<double>(pair) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies[pair] = static_cast<float>(frequencies[pair] * (1 - slowed + slowed / factor));
  }
}

float scaling_factor(Loader& loader) {
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {  // The second is its name in older files.
    if (loader.is_set(key)) return loader.number(key);
  }
  return 1;
}

}  // namespace

std::vector<float> rope_frequencies(float base, int dims) {
  std::vector<float> frequencies(dims / 2);
  for (int pair = 0; pair < dims / 2; ++pair) {
    frequencies[pair] = 1 / std::pow(base, static_cast<float>(2 * pair) / static_cast<float>(dims));
  }
  return frequencies;
}

double yarn_magnitude(double factor, double strength) {
  return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor);
}

Rotary load_rotary(Loader& loader, int head_dim) {
  const int dims = loader.size("rope.dimension_count", head_dim);
  require(dims % 2 == 0 && dims <= head_dim, "RoPE cannot turn {} elements of a head of {}", dims, head_dim);
  const float base = loader.number("rope.freq_base", 10000);
  require(base > 1, "the base of RoPE is {}; it must be above 1", base);
  std::vector<float> frequencies = rope_frequencies(base, dims);

  if (const Weight tensor = loader.optional_vector("rope_freqs.weight", dims / 2)) {
    const std::vector<float> divisors = floats_of(*tensor);
    require(std::ranges::all_of(divisors, [](float divisor) { return divisor > 0; }),
            "tensor 'rope_freqs.weight' holds a value that is not positive");
    std::ranges::transform(frequencies, divisors, frequencies.begin(), std::divides{});
  }

  const std::string_view scaling = loader.text("rope.scaling.type", "linear");
  const float factor = scaling_factor(loader);
  float magnitude = loader.number("rope.scaling.attn_factor", 1);
  if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= factor;
  } else if (scaling == "yarn") {
    require(loader.number("rope.scaling.yarn_ext_factor", 1) == 1, "YaRN's extrapolation factor must be 1");
    apply_yarn(loader, base, factor, frequencies);
    magnitude *= loader.number("rope.scaling.yarn_attn_factor", static_cast<float>(yarn_magnitude(factor)));
  } else if (scaling != "none") {
    fail("the RoPE scaling {} is not supported; these are: none, linear, yarn", quote(scaling));
  }
  return {make_weight("rope_frequencies", {dims / 2}, frequencies), loader.pairing(), magnitude};
}

}  // namespace temper
