#include "models/loader.h"

#include <array>
#include <cmath>

#include "files/file_io.h"
#include "models/stacks.h"

namespace temper {
namespace {

// GGUF keys that change what a model computes, unless they are zero.
constexpr std::array<std::string_view, 12> kArithmeticKeys = {
    "expert_count",           "embedding_scale",
    "residual_scale",         "logit_scale",
    "attn_logit_softcapping", "final_logit_softcapping",
    "attention.scale",        "attention.max_alibi_bias",
    "attention.clamp_kqv",    "attention.temperature_scale",
    "rope.scaling.alpha",     "rope.scaling.yarn_log_multiplier"};

}  // namespace

Loader::Loader(const Checkpoint& checkpoint, const Architecture& architecture, std::span<const Adapter> adapters,
               WithMtp mtp)
    : checkpoint_(checkpoint),
      architecture_(architecture.name),
      pairing_(checkpoint.from_folder ? RopePairing::Halves : architecture.gguf_pairing),
      mtp_(mtp),
      adapters_(adapters) {
  for (const Weight& tensor : checkpoint.tensors) tensors_.emplace(tensor->name, tensor);
}

int64_t Loader::total_bytes() const {
  int64_t bytes = 0;
  for (const Weight& tensor : checkpoint_.tensors) bytes += std::ssize(tensor->bytes);
  return bytes;
}

std::string Loader::full_key(std::string_view key) const { return fmt::format("{}.{}", architecture_, key); }

std::string Loader::read_key(std::string_view key) {
  read_keys_.emplace(key);
  return full_key(key);
}

int Loader::size(std::string_view key, std::optional<int> fallback) {
  const std::string name = read_key(key);
  if (fallback && !checkpoint_.metadata.contains(name)) return *fallback;
  const int64_t value = checkpoint_.metadata.get_int(name);
  require(value >= 1 && value <= kMaxSize, "{} is {}, which is out of range", name, value);
  return static_cast<int>(value);
}

float Loader::number(std::string_view key, std::optional<float> fallback) {
  const std::string name = read_key(key);
  if (fallback && !checkpoint_.metadata.contains(name)) return *fallback;
  const auto value = static_cast<float>(checkpoint_.metadata.get_float(name));
  require(value > 0 && std::isfinite(value), "{} is {}; it must be positive and finite", name, value);
  return value;
}

std::string_view Loader::text(std::string_view key, std::string_view fallback) {
  return checkpoint_.metadata.find_string(read_key(key)).value_or(fallback);
}

bool Loader::flag(std::string_view key, bool fallback) {
  return checkpoint_.metadata.find_bool(read_key(key)).value_or(fallback);
}

bool Loader::is_set(std::string_view key) const {
  return checkpoint_.metadata.find_float(full_key(key)).value_or(0) != 0;
}

const Weight& Loader::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  require(found != tensors_.end(), "tensor '{}' is missing", name);
  return found->second;
}

int64_t Loader::rows_of(std::string_view name) const {
  const int64_t rows = find(name)->shape.rows();
  require(rows >= 1 && rows <= kMaxSize, "tensor '{}' has {} rows, which is out of range", name, rows);
  return rows;
}

const Weight& Loader::take(std::string_view name, const Shape& shape) {
  const Weight& tensor = find(name);
  require(tensor->shape == shape, "tensor '{}' has shape {}, but the model's sizes call for {}", name,
          tensor->shape.str(), shape.str());
  require(tensor->dtype != DType::I32, "tensor '{}' holds integers, not weights", name);
  taken_.insert(tensor.get());
  return tensor;
}

Weight Loader::matrix(std::string_view name, int64_t outputs, int64_t inputs) { return take(name, {outputs, inputs}); }

std::vector<Weight> Loader::slabs(std::string_view name, const Shape& shape) {
  if (!checkpoint_.from_folder) return {take(name, shape)};
  std::vector<Weight> pieces;
  for (int64_t index = 0; index < shape[0]; ++index) {
    const Weight& piece = pieces.emplace_back(take(piece_name(name, index), {1, shape[1], shape[2]}));
    require(piece->dtype == pieces[0]->dtype, "tensor '{}' is {}, but the first expert's is {}", piece->name,
            name_of(piece->dtype), name_of(pieces[0]->dtype));
  }
  return pieces;
}

Weight Loader::vector(std::string_view name, int64_t length) { return floats(name, {length}); }

Weight Loader::floats(std::string_view name, const Shape& shape) {
  const Weight& tensor = take(name, shape);
  return make_weight(tensor->name, tensor->shape, floats_of(*tensor));
}

Weight Loader::one_row(std::string_view name, int64_t length) {
  const Weight& tensor = take(name, find(name)->shape.rank() == 1 ? Shape{length} : Shape{1, length});
  return make_weight(tensor->name, {1, length}, floats_of(*tensor));
}

Weight Loader::optional_vector(std::string_view name, int64_t length) {
  return has_tensor(name) ? vector(name, length) : nullptr;
}

void Loader::leave_blocks(int first, int count) {
  for (const auto& [name, tensor] : tensors_) {
    const int layer = layer_of(name).value_or(-1);
    if (layer >= first && layer - first < count) taken_.insert(tensor.get());
  }
}

void Loader::refuse_leftovers() const {
  for (const std::string_view key : kArithmeticKeys) {
    require(read_keys_.contains(key) || !is_set(key), "{} is set, which is not supported", full_key(key));
  }
  require(checkpoint_.metadata.find_bool(full_key("attention.causal")).value_or(true),
          "its attention is not causal, which is not supported");
  for (const Weight& tensor : checkpoint_.tensors) {
    if (taken_.contains(tensor.get())) continue;
    fail("tensor {} is no part of the {} architecture", quote(tensor->name), architecture_);
  }
  adapters_.refuse_leftovers();
}

}  // namespace temper
