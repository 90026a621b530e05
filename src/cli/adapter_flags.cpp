#include "cli/adapter_flags.h"

#include "core/error.h"
#include "engine/adapter_scales.h"
#include "files/file_io.h"

namespace temper {
namespace {

void add_scaled(AdapterFlags& target, const std::string& item) {
  const size_t colon = item.rfind(':');
  require(colon != std::string::npos && colon > 0, "{} is not FILE:SCALE", quote(item));
  target.scales.push_back(
      static_cast<float>(Flag().range(-kMaxAdapterScale, kMaxAdapterScale).to_number(item.substr(colon + 1))));
  target.paths.push_back(item.substr(0, colon));
}

// Commas separate adapters, unless they are part of a name that exists.
std::vector<std::string> items_of(const std::string& text, const std::string& whole_path) {
  require(!text.empty(), "the name is empty");
  return path_exists(whole_path) ? std::vector{text} : split(text, ',');
}

}  // namespace

void AdapterFlags::declare(Flags& flags) {
  const auto plain = [this](const std::string& text) {
    for (const std::string& path : items_of(text, text)) add_scaled(*this, path + ":1");
  };
  const auto scaled = [this](const std::string& text) {
    for (const std::string& item : items_of(text, text.substr(0, text.rfind(':')))) add_scaled(*this, item);
  };
  flags.add_callback("--lora", plain, "A LoRA adapter: a GGUF file or a PEFT folder. May be repeated").shown_as("FILE");
  flags.add_callback("--lora-scaled", scaled, "An adapter, and how strongly it applies").shown_as("FILE:SCALE");
}

}  // namespace temper
