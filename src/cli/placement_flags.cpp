#include "cli/placement_flags.h"

#include <algorithm>

#include "files/file_io.h"

namespace temper {
namespace {

using Text = const std::string&;

std::optional<int64_t> layers_of(Text text) {
  const int64_t count = text == "auto" ? -1 : text == "all" ? -2 : Flag().to_integer(text, -2, kEveryLayer);
  return count == -1 ? std::nullopt : std::optional(count < 0 ? kEveryLayer : count);
}

bool opens_lookaround(std::string_view text) { return text.ends_with("(?") || text.ends_with("(?<"); }

// A comma ends a rule only after its device, so that a pattern may hold `{1,2}`.
void add_rules(std::vector<TensorRule>& rules, std::string_view text) {
  do {
    size_t equals = text.find('=');
    while (equals != std::string::npos && opens_lookaround(text.substr(0, equals))) equals = text.find('=', equals + 1);
    require(equals != std::string::npos, "{} is not PATTERN=DEVICE", quote(text));
    const size_t end = std::min(text.find(',', equals), text.size());
    require(end > equals + 1, "{} names no device", quote(text));
    rules.push_back({.pattern = NamePattern(std::string(text.substr(0, equals))),
                     .device = std::string(text.substr(equals + 1, end - equals - 1)),
                     .spelling = fmt::format("the pattern '{}'", text.substr(0, equals))});
    text.remove_prefix(std::min(end + 1, text.size()));
  } while (!text.empty());
}

std::vector<double> shares_of(std::string text) {
  constexpr double kLargest = 1e15;  // A share may be a count of bytes.
  std::ranges::replace(text, '/', ',');
  std::vector<double> shares;
  for (const std::string& item : split(text, ',')) shares.push_back(Flag().range(0, kLargest).to_number(item));
  require(!shares.empty(), "the list is empty");
  if (std::ranges::max(shares) == 0) shares.clear();
  return shares;
}

}  // namespace

void PlacementFlags::add(Flags& flags, std::string names, std::string value, std::string help, Assign assign) {
  const auto note_and_assign = [this, name = split(names, ',').front(), assign = std::move(assign)](Text text) {
    last_given = name;
    assign(text);
  };
  flags.add_callback(std::move(names), note_and_assign, std::move(help)).shown_as(std::move(value));
}

void PlacementFlags::declare_rules(Flags& flags, bool for_draft) {
  const auto add_rule = [&](Text names, std::string value, std::string help, Assign assign) {
    std::string spelled;
    for (Text name : split(names, ',')) {
      spelled += (spelled.empty() ? "" : ",") + name + (!for_draft ? "" : name.starts_with("--") ? "-draft" : "d");
    }
    if (for_draft) help = fmt::format("As {}, for the draft model", split(names, ',').front());
    add(flags, spelled, std::move(value), std::move(help), std::move(assign));
  };
  const auto keep_experts = [this](int64_t end_layer) {
    if (end_layer > 0) given.rules.push_back({NamePattern(std::string(kExpertsPattern)), "cpu", last_given, end_layer});
  };
  add_rule("-ngl,--gpu-layers,--n-gpu-layers", "N", "Layers on GPUs, or all (default: auto, as many as fit)",
           [this](Text text) { given.gpu_layers = layers_of(text); });
  add_rule("-ot,--override-tensor", "REGEX=DEVICE", "Put the tensors that match on CPU or CUDA<n>. May be repeated",
           [this](Text text) { add_rules(given.rules, text); });
  add_rule("-cmoe,--cpu-moe", "", "Keep all experts on the CPU", [=](Text) { keep_experts(kEveryLayer); });
  add_rule("-ncmoe,--n-cpu-moe", "N", "Keep the experts of the first N layers on the CPU",
           [=](Text text) { keep_experts(Flag().to_integer(text, 0, kEveryLayer)); });
}

void PlacementFlags::declare_for_draft(Flags& flags) { declare_rules(flags, true); }

void PlacementFlags::declare(Flags& flags) {
  declare_rules(flags, false);
  add(flags, "-ts,--tensor-split", "SHARES", "Each GPU's share of the layers, such as 3,1",
      [this](Text text) { given.shares = shares_of(text); });
  add(flags, "-fitt,--fit-target", "N", "MiB of each GPU that fitting leaves free (default: 1024)",
      [this](Text text) { given.margin_bytes = Flag().to_integer(text, 0, 1 << 30) << 20; });
  add(flags, "--no-mmap", "", "Copy all of the CPU's weights into memory", [this](Text) { given.map_weights = false; });
  add(flags, "--no-op-offload", "", "Never send the CPU's weights through a GPU for a long prompt",
      [this](Text) { given.lend_weights = false; });
}

}  // namespace temper
