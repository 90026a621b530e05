#include "files/hub/selection.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/ascii.h"
#include "core/error.h"
#include "files/file_io.h"

namespace temper::hub {
namespace {

constexpr auto kNone = std::string_view::npos;
constexpr std::string_view kExtension = ".gguf";

// The hub's own rule for an owner or a name. Two hyphens would be ambiguous in the cache's folder names.
bool is_name(std::string_view text) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  return !text.empty() && text.size() <= 96 && std::ranges::all_of(text, allowed) && text.front() != '.' &&
         text.find("--") == kNone && text.find("..") == kNone;
}

// GGUF files that accompany a model: vision projectors, importance matrices and draft heads.
bool is_accessory(std::string_view path) {
  const std::string name = ascii_lower(path.substr(path.rfind('/') + 1));
  return name.find("mmproj") != kNone || name.find("imatrix.") != kNone || name.starts_with("mtp-") ||
         name.starts_with("eagle3-") || name.starts_with("dflash-") || name.starts_with("dspark-");
}

// The count in a stem that ends like "-00002-of-00003", or 0.
int shard_count(std::string_view stem, std::string_view pattern) {
  const auto fits = [](unsigned char letter, unsigned char wanted) {
    return wanted == '#' ? std::isdigit(letter) != 0 : letter == wanted;
  };
  if (stem.size() < pattern.size() || !std::ranges::equal(stem.substr(stem.size() - pattern.size()), pattern, fits)) {
    return 0;
  }
  return std::stoi(std::string(stem.substr(stem.size() - 5)));
}

// Each model's path without shard numbers or extension, and its number of shards: 0 for a file that is not split.
std::map<std::string, int> gguf_models(std::span<const std::string> paths) {
  constexpr std::string_view kShardPattern = "-#####-of-#####";
  std::map<std::string, int> models;
  for (std::string_view path : paths) {
    if (!path.ends_with(kExtension) || is_accessory(path)) continue;
    path.remove_suffix(kExtension.size());
    const int shards = shard_count(path, kShardPattern);
    if (shards > 0) path.remove_suffix(kShardPattern.size());
    models.emplace(path, shards);
  }
  return models;
}

// As a whole word: F16 is not in "BF16", nor Q4_K in "Q4_K_M".
bool has_quant(std::string_view stem, std::string_view quant) {
  const std::string name = "/" + ascii_lower(stem) + ".gguf/";
  const std::string word = ascii_lower(quant);
  for (size_t at = name.find(word, 1); at != kNone; at = name.find(word, at + 1)) {
    const bool starts = std::string_view("-._/").find(name[at - 1]) != kNone;
    if (starts && std::string_view("-./").find(name[at + word.size()]) != kNone) return true;
  }
  return false;
}

// Of several matches the shortest is the plain one: "Q4_K_XL" before "UD-Q4_K_XL".
std::string find_model(const std::map<std::string, int>& models, std::string_view quant) {
  std::string best;
  for (const auto& [stem, shards] : models) {
    if (has_quant(stem, quant) && (best.empty() || stem.size() < best.size())) best = stem;
  }
  return best;
}

std::string list_quants(const std::map<std::string, int>& models) {
  std::string list;
  for (const auto& [stem, shards] : models) {
    list += (list.empty() ? "" : ", ") + stem.substr(stem.find_last_of("-./") + 1);
  }
  return list.empty() ? "no GGUF model at all" : list;
}

}  // namespace

Reference parse_reference(std::string_view text) {
  const std::string_view repository = text.substr(0, text.find(':'));
  const std::string_view quant = text.substr(std::min(repository.size() + 1, text.size()));
  const size_t slash = repository.find('/');
  require(slash != kNone && is_name(repository.substr(0, slash)) && is_name(repository.substr(slash + 1)),
          "{} is not a model's name on the hub; write owner/name or owner/name:quant", quote(text));
  return {std::string(repository), std::string(quant == "latest" ? "" : quant)};
}

std::vector<std::string> select_gguf(const Reference& reference, std::span<const std::string> paths) {
  const std::map<std::string, int> models = gguf_models(paths);
  std::string stem;
  if (!reference.quant.empty()) {
    stem = find_model(models, reference.quant);
    require(!stem.empty(), "{} has no GGUF file for {}; it has {}", reference.repository, quote(reference.quant),
            list_quants(models));
  } else if (models.empty()) {
    return {};
  } else {
    stem = find_model(models, "Q4_K_M");
    if (stem.empty()) stem = find_model(models, "Q8_0");
    if (stem.empty()) stem = models.begin()->first;
  }

  const int count = models.at(stem);
  if (count == 0) return {stem + std::string(kExtension)};
  std::vector<std::string> shards;
  for (int index = 1; index <= count; ++index) {
    const std::string& shard = shards.emplace_back(fmt::format("{}-{:05}-of-{:05}{}", stem, index, count, kExtension));
    require(std::ranges::find(paths, shard) != paths.end(), "{} lacks the shard {}", reference.repository, shard);
  }
  return shards;
}

std::vector<std::string> select_companions(std::span<const std::string> paths) {
  std::vector<std::string> selected;
  for (const char* name : {"config.json", "generation_config.json", "tokenizer.json", "tokenizer.model",
                           "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "chat_template.jinja", "chat_template.json", "model.safetensors.index.json"}) {
    if (std::ranges::find(paths, name) != paths.end()) selected.emplace_back(name);
  }
  for (const std::string& path : paths) {
    if (path.starts_with("additional_chat_templates/") && path.ends_with(".jinja")) selected.push_back(path);
  }
  return selected;
}

}  // namespace temper::hub
