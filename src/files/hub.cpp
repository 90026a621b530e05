#include "files/hub.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"
#include "files/hub/cache.h"
#include "files/hub/selection.h"
#include "files/safetensors.h"

namespace temper {
namespace {

using hub::Reference;

// Picks the model's files from `paths`, has `fetch` put each in `folder`, and returns the path to open. Weights come
// last, so that a snapshot which has them all has everything.
std::string assemble(const Reference& reference, const std::string& folder, const std::vector<std::string>& paths,
                     const std::function<void(const std::string&)>& fetch) {
  if (const std::vector<std::string> shards = hub::select_gguf(reference, paths); !shards.empty()) {
    std::ranges::for_each(shards, fetch);
    return folder + "/" + shards.front();
  }
  const std::string single = "model.safetensors";
  const std::string index = single + ".index.json";
  const auto has = [&](const std::string& path) { return std::ranges::find(paths, path) != paths.end(); };
  require(has("config.json") && (has(single) || has(index)),
          "{} has neither a GGUF model nor safetensors with a config.json", reference.repository);
  std::ranges::for_each(hub::select_companions(paths), fetch);
  const std::set<std::string> shards = has(single) ? std::set{single} : read_shard_index(folder + "/" + index).shards;
  for (const std::string& shard : shards)
    require(has(shard), "{} lacks the shard {}", reference.repository, quote(shard));
  std::ranges::for_each(shards, fetch);
  return folder;
}

std::optional<std::string> find_cached(const Reference& reference, const hub::Cache& cache) {
  for (const std::string& folder : cache.snapshot_folders()) {
    try {
      return assemble(reference, folder, hub::list_files(folder), [](const std::string&) {});
    } catch (const Error& error) {
      log_debug("in {}: {}", folder, error.what());
    }
  }
  return std::nullopt;
}

std::string fetch_newest(const Reference& reference, const hub::Remote& remote, const hub::Cache& cache) {
  std::vector<std::string> paths;
  for (const auto& [path, file] : remote.files()) paths.push_back(path);
  std::string model = assemble(reference, cache.snapshot_folder(remote.commit()), paths,
                               [&](const std::string& path) { cache.fetch(remote, remote.files().at(path)); });
  cache.set_main(remote.commit());
  return model;
}

}  // namespace

std::string resolve_hub_model(std::string_view reference) {
  const Reference parsed = hub::parse_reference(reference);
  const hub::Settings settings = hub::settings_from_environment();
  const hub::Cache cache(settings.cache_folder, parsed.repository);

  std::optional<hub::Remote> remote;
  std::string cause = "HF_HUB_OFFLINE is set";
  try {
    if (!settings.offline) remote.emplace(settings, parsed.repository);
  } catch (const Error& error) {
    cause = error.what();
  }
  if (remote) return fetch_newest(parsed, *remote, cache);

  const std::optional<std::string> cached = find_cached(parsed, cache);
  if (!cached) fail("{} is not in {} and cannot be downloaded: {}", reference, settings.cache_folder, cause);
  if (!settings.offline) log_warning("using the cached copy of {}: {}", reference, cause);
  return *cached;
}

}  // namespace temper
