#include "models/architecture.h"

#include <array>

#include "files/file_io.h"
#include "models/loader.h"

namespace temper {

extern const Architecture kDeepSeek2;
extern const Architecture kLlama;
extern const Architecture kQwen2;
extern const Architecture kQwen3;
extern const Architecture kQwen3Moe;
extern const Architecture kQwen35;
extern const Architecture kQwen35Moe;

namespace {

constexpr std::array kArchitectures = {&kLlama, &kQwen2, &kQwen3, &kQwen3Moe, &kDeepSeek2, &kQwen35, &kQwen35Moe};

void add_to_list(std::string& list, std::string_view name) { list.append(list.empty() ? "" : ", ").append(name); }

}  // namespace

const Architecture& architecture_of(const Checkpoint& checkpoint) {
  const std::string_view name = checkpoint.metadata.get_string("general.architecture");
  std::string supported;
  for (const Architecture* architecture : kArchitectures) {
    if (architecture->name == name) return *architecture;
    add_to_list(supported, architecture->name);
  }
  fail("the architecture {} is not supported; these are: {}", quote(name), supported);
}

const Architecture& architecture_for_model_type(std::string_view model_type) {
  std::string supported;
  for (const Architecture* architecture : kArchitectures) {
    for (const std::string_view type : architecture->model_types) {
      if (type == model_type) return *architecture;
      add_to_list(supported, type);
    }
  }
  fail("the model type {} is not supported; these are: {}", quote(model_type), supported);
}

Model load_model(const Checkpoint& checkpoint, std::span<const Adapter> adapters, WithMtp mtp) {
  try {
    require(checkpoint.metadata.find_string("general.type") != "adapter", "it is an adapter, not a model");
    require(!checkpoint.tensors.empty(), "it holds no tensors");
    const Architecture& architecture = architecture_of(checkpoint);
    Loader loader(checkpoint, architecture, adapters, mtp);
    Model model = architecture.load(loader);
    require(mtp != WithMtp::Yes || model.mtp,
            "it has no MTP head that Temper can draft with; the Qwen3.5 and Qwen3.6 files with nextn tensors do");
    loader.refuse_leftovers();
    model.adapter_count = std::ssize(adapters);
    model.gain_columns = loader.adapters().gain_columns();
    model.weight_bytes += loader.adapters().bytes();
    return model;
  } catch (const Error& error) {
    fail("cannot load {}: {}", checkpoint.path, error.what());
  }
}

}  // namespace temper
