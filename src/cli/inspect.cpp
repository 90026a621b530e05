#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/command.h"
#include "cli/model_flags.h"
#include "core/log.h"
#include "files/file_io.h"
#include "files/json.h"
#include "models/checkpoint.h"

namespace temper {
namespace {

constexpr size_t kShownElements = 6;

struct Totals {
  int64_t tensors = 0;
  int64_t weights = 0;
  int64_t bytes = 0;

  void add(const HostTensor& tensor) {
    ++tensors;
    weights += tensor.shape.elements();
    bytes += std::ssize(tensor.bytes);
  }

  std::string line(std::string_view label) const {
    const double bits = 8.0 * static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(weights, 1));
    return fmt::format("  {:<8} {:>5} tensors {:>13} weights {:>10} {:>6.2f} bits a weight\n", label, tensors, weights,
                       format_bytes(bytes), bits);
  }
};

// Names come from the file, and may hold a terminal's control codes.
std::string printable(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return name;
}

template <class T>
std::string brief(const T& number) {
  return fmt::format("{}", number);
}

std::string brief(const std::string& text) { return quote(text); }

template <class T>
std::string brief(const std::vector<T>& elements) {
  std::string text;
  for (size_t i = 0; i < std::min(elements.size(), kShownElements); ++i) {
    text += (i == 0 ? "" : ", ") + brief(static_cast<T>(elements[i]));
  }
  if (elements.size() > kShownElements) text += fmt::format(", and {} more", elements.size() - kShownElements);
  return "[" + text + "]";
}

std::string as_text(const Checkpoint& model) {
  std::string text = printable(model.path) + "\n\nMetadata\n";
  for (const auto& [key, value] : model.metadata.entries()) {
    text +=
        fmt::format("  {:<42} {}\n", printable(key), std::visit([](const auto& held) { return brief(held); }, value));
  }
  text += "\nTensors\n";
  Totals all;
  std::map<DType, Totals> by_type;
  for (const Weight& tensor : model.tensors) {
    text += fmt::format("  {:<42} {:<8} {:<20} {:>10}\n", printable(tensor->name), name_of(tensor->dtype),
                        tensor->shape.str(), format_bytes(std::ssize(tensor->bytes)));
    all.add(*tensor);
    by_type[tensor->dtype].add(*tensor);
  }
  text += "\nTotals\n";
  for (const auto& [dtype, totals] : by_type) text += totals.line(name_of(dtype));
  return text + all.line("all");
}

std::string as_json(const Checkpoint& model) {
  Json::object_t metadata;
  for (const auto& [key, value] : model.metadata.entries()) {
    metadata.emplace_back(key, std::visit([](const auto& held) { return Json(held); }, value));
  }
  Json tensors = Json::array();
  Totals all;
  for (const Weight& tensor : model.tensors) {
    const std::span<const int64_t> extents = tensor->shape.extents();
    tensors.push_back({{"name", tensor->name},
                       {"type", name_of(tensor->dtype)},
                       {"shape", std::vector(extents.begin(), extents.end())},
                       {"bytes", tensor->bytes.size()}});
    all.add(*tensor);
  }
  const Json whole = {{"path", model.path},
                      {"weights", all.weights},
                      {"bytes", all.bytes},
                      {"metadata", std::move(metadata)},
                      {"tensors", std::move(tensors)}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

class InspectCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("MODEL", model_.file, "The same as -m");
    model_.declare(flags);
    flags.add("--json", json_, "Print JSON, with every value in full");
  }

  int run() override {
    const std::string path = model_.path();
    const bool has_tokenizer = path_exists(path + "/tokenizer.json") || path_exists(path + "/tokenizer.model");
    const Checkpoint model = open_checkpoint(path, has_tokenizer ? WithTokenizer::Yes : WithTokenizer::No);
    write_output(json_ ? as_json(model) : as_text(model));
    return 0;
  }

 private:
  ModelFlags model_;
  bool json_ = false;
};

const CommandRegistration<InspectCommand> kInspect("inspect", "List a model's metadata and tensors");

}  // namespace
}  // namespace temper
