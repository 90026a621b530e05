#include "models/convert_adapter.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/log.h"
#include "files/gguf_writer.h"
#include "models/architecture.h"
#include "quant/codec.h"

namespace temper {
namespace {

// GGUF has one alpha, and always divides it by the rank. This is the one that would give a matrix its gain.
float alpha_of(const Factors& factors) {
  return static_cast<float>(factors.gain * static_cast<double>(factors.rank()));
}

// What a matrix's own alpha has beyond the file's goes into its second factor. The file takes the smallest, so that
// no small value is pushed under the range of F16. It cannot take 0, which means something else there.
float common_alpha(const Adapter& adapter) {
  float least = INFINITY;
  for (const auto& [name, factors] : adapter.matrices) {
    if (const float alpha = std::abs(alpha_of(factors)); alpha > 0) least = std::min(least, alpha);
  }
  return std::isfinite(least) ? least : 1;
}

std::vector<std::byte> encoded(const HostTensor& factor, float multiplier, DType dtype) {
  std::vector<float> values = floats_of(factor);
  for (float& value : values) value *= multiplier;
  std::vector<std::byte> bytes(size_bytes(dtype, std::ssize(values)));
  encode(dtype, values, bytes.data());
  decode(dtype, bytes.data(), values);
  require(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
          "tensor {} holds a value that {} cannot store", quote(factor.name), name_of(dtype));
  return bytes;
}

}  // namespace

int64_t convert_adapter(Adapter adapter, const Checkpoint& base, DType dtype, const std::string& path) {
  base.require_not_at(path);
  check_adapter(adapter, base);
  adapter.reorder(base, base.from_folder);
  load_model(base, {&adapter, 1});  // Refuses factors that no layer would take.
  adapter.reorder(base, false);

  const bool tied = std::ranges::count(base.tensors, kHeadName, &HostTensor::name) == 0;
  if (tied && (adapter.matrices.contains(kHeadName) || adapter.matrices.contains(kEmbeddingName))) {
    log_warning("the model's embedding and head are tied, and llama.cpp cannot apply an adapter to either");
  }
  const float alpha = common_alpha(adapter);
  Metadata metadata;
  metadata.set("general.architecture", std::string(base.metadata.get_string("general.architecture")));
  metadata.set("general.type", std::string("adapter"));
  metadata.set("adapter.type", std::string("lora"));
  metadata.set("adapter.lora.alpha", alpha);
  std::vector<GgufTensorInfo> tensors;
  for (const auto& [name, factors] : adapter.matrices) {
    tensors.push_back({name + ".lora_a", dtype, factors.down->shape});
    tensors.push_back({name + ".lora_b", dtype, factors.up->shape});
  }

  GgufWriter writer(path, metadata, tensors);
  for (const auto& [name, factors] : adapter.matrices) {
    writer.write(encoded(*factors.down, 1, dtype));
    writer.write(encoded(*factors.up, alpha_of(factors) / alpha, dtype));
  }
  return writer.commit();
}

}  // namespace temper
