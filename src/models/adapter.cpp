#include "models/adapter.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "files/file_io.h"
#include "files/gguf.h"
#include "models/gguf_order.h"
#include "models/peft.h"
#include "quant/codec.h"

namespace temper {
namespace {

Adapter import_gguf(const std::string& path, const GgufFile& file) {
  const Metadata& metadata = file.metadata;
  require(metadata.find_string("general.type") == "adapter", "it is not an adapter");
  const std::string_view type = metadata.get_string("adapter.type");
  require(type == "lora", "adapter.type is {}; only lora is supported", quote(type));
  require(!metadata.contains("adapter.alora.invocation_tokens"),
          "adapter.alora.invocation_tokens is set, and activated LoRA is not supported");

  Adapter adapter{.path = path, .architecture = std::string(metadata.get_string("general.architecture"))};
  for (const Weight& tensor : file.tensors) {
    const std::string& name = tensor->name;
    require(name.ends_with(".lora_a") || name.ends_with(".lora_b"), "tensor {} is not a LoRA factor", quote(name));
    Factors& factors = adapter.matrices[name.substr(0, name.rfind('.'))];
    (name.ends_with('a') ? factors.down : factors.up) = tensor;
  }
  // In GGUF, no alpha or an alpha of 0 stands for a gain of 1.
  const double alpha = metadata.find_float("adapter.lora.alpha").value_or(0);
  for (auto& [name, factors] : adapter.matrices) {
    if (alpha != 0 && factors.up) factors.gain = alpha / static_cast<double>(factors.up->shape.columns());
  }
  return adapter;
}

// A factor that is not finite would spoil even the rows that do not use it.
void check_values(const HostTensor& tensor) {
  require(std::ranges::all_of(floats_of(tensor), [](float value) { return std::isfinite(value); }),
          "tensor {} holds a NaN or an infinity", quote(tensor.name));
}

void check_factors(const std::string& name, const Factors& factors) {
  const auto& [down, up, gain] = factors;
  require(down && up, "tensor {} lacks its other factor", quote((down ? down : up)->name));
  for (const Weight& factor : {down, up}) {
    require(factor->shape.rank() == 2 && factor->shape.elements() > 0,
            "tensor {} has shape {}; only factors that are matrices are supported", quote(factor->name),
            factor->shape.str());
    check_values(*factor);
  }
  require(down->shape[name == kEmbeddingName ? 1 : 0] == factors.rank(), "tensors {} {} and {} {} differ in rank",
          quote(down->name), down->shape.str(), quote(up->name), up->shape.str());
  require(std::isfinite(static_cast<float>(gain)), "the alpha of tensor {} is out of range", quote(name));
}

const HostTensor& base_tensor(const Checkpoint& base, std::string_view name) {
  const auto found = std::ranges::find(base.tensors, name, &HostTensor::name);
  if (found == base.tensors.end() && name == kHeadName) return base_tensor(base, kEmbeddingName);
  require(found != base.tensors.end(), "it changes tensor {}, which the model does not have", quote(name));
  return **found;
}

void check_shape(const Checkpoint& base, std::string_view name, const Shape& shape) {
  const Shape& expected = base_tensor(base, name).shape;
  const bool is_its_one_row = expected.rank() == 1 && shape == Shape{1, expected[0]};
  require(shape == expected || is_its_one_row,
          "it is for another model: tensor {} has shape {} in the adapter and {} in the model", quote(name),
          shape.str(), expected.str());
}

// A copy is left unused, so each of its rows must be the model's own, give or take the model's rounding.
void check_copy(const HostTensor& copy, const HostTensor& own) {
  constexpr double kNegligible = 1e-5;
  const double allowed = is_quantized(own.dtype) ? 0.5 : 0.01;
  std::vector<float> theirs(copy.shape.columns());
  std::vector<float> ours(theirs.size());
  for (int64_t row = 0; row < copy.shape.rows(); ++row) {
    decode(copy.dtype, copy.row(row), theirs);
    decode(own.dtype, own.row(row), ours);
    double slack = 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      slack += std::pow(allowed * theirs[i], 2) + kNegligible * kNegligible - std::pow(theirs[i] - ours[i], 2);
    }
    require(slack >= 0, "it replaces tensor {}, which is not supported: its row {} is not the model's",
            quote(copy.name), row);
  }
  copy.release_pages(copy.bytes);
}

}  // namespace

Adapter read_adapter(const std::string& path) {
  require(!path.ends_with(".safetensors"), "{} is only an adapter's weights: name the folder that holds it", path);
  const GgufFile file = is_folder(path) ? GgufFile{} : read_gguf(path);  // Its errors name the file already.
  try {
    Adapter adapter = is_folder(path) ? import_peft_folder(path) : import_gguf(path, file);
    require(!adapter.matrices.empty(), "it holds no LoRA factors");
    for (const auto& [name, factors] : adapter.matrices) check_factors(name, factors);
    return adapter;
  } catch (const Error& error) {
    fail("cannot load {}: {}", path, error.what());
  }
}

void check_adapter(const Adapter& adapter, const Checkpoint& base) {
  try {
    for (const auto& [name, factors] : adapter.matrices) {
      const int64_t outputs = factors.up->shape[0];
      const Shape& down = factors.down->shape;
      check_shape(base, name, name == kEmbeddingName ? Shape{down[0], outputs} : Shape{outputs, down[1]});
    }
    const std::string_view architecture = base.metadata.get_string("general.architecture");
    require(adapter.architecture.empty() || adapter.architecture == architecture,
            "it is for the architecture {}, and the model's is {}", quote(adapter.architecture), quote(architecture));
    for (const Weight& copy : adapter.base_copies) {
      check_shape(base, copy->name, copy->shape);
      check_copy(*copy, base_tensor(base, copy->name));
    }
  } catch (const Error& error) {
    fail("cannot apply {} to {}: {}", adapter.path, base.path, error.what());
  }
}

void Adapter::reorder(const Checkpoint& base, bool as_folder) {
  if (from_folder == as_folder) return;
  for (auto& [name, factors] : matrices) {
    const Permutation rows = gguf_row_order(base, name, factors.up->shape);
    const Permutation columns = gguf_column_order(base, name, factors.down->shape);
    factors.up = reordered(factors.up, as_folder ? inverse(rows) : rows, {});
    factors.down = reordered(factors.down, {}, as_folder ? inverse(columns) : columns);
  }
  from_folder = as_folder;
}

Adapter open_adapter(const std::string& path, const Checkpoint& base) {
  Adapter adapter = read_adapter(path);
  check_adapter(adapter, base);
  adapter.reorder(base, base.from_folder);
  return adapter;
}

}  // namespace temper
