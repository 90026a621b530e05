#include "files/hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "core/error.h"
#include "files/file_io.h"

namespace temper::hub {
namespace {

// The first of these that is set and not empty.
std::optional<std::string> variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = variable(names).value_or("");
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; });
}

int seconds(const char* name, int otherwise) {
  const auto text = variable({name});
  if (!text) return otherwise;
  char* end = nullptr;
  const double value = std::strtod(text->c_str(), &end);
  require(*end == '\0' && value > 0, "{} must be a positive number of seconds, not {}", name, quote(*text));
  return static_cast<int>(std::ceil(std::min(value, 86400.0)));
}

std::string expand_home(const std::string& path) {
  const auto home = variable({"HOME"});
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

std::string read_token(const std::string& hub_home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  const std::string path = expand_home(variable({"HF_TOKEN_PATH"}).value_or(hub_home + "/token"));
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}).value_or("");
  if (token.empty() && path_exists(path)) token = read_text_file(path, 1 << 16);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  require(std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter < 0x7F; }),
          "the Hugging Face token holds a space or a control character; check HF_TOKEN and {}", path);
  return token;
}

}  // namespace

Settings settings_from_environment() {
  const std::string caches = variable({"XDG_CACHE_HOME"}).value_or("~/.cache");
  const std::string home = expand_home(variable({"HF_HOME"}).value_or(caches + "/huggingface"));
  Settings settings;
  settings.endpoint = variable({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  require(settings.endpoint.starts_with("https://") || settings.endpoint.starts_with("http://"),
          "HF_ENDPOINT must start with https:// or http://");
  settings.cache_folder = expand_home(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home + "/hub"));
  require(!settings.cache_folder.starts_with("~/"), "there is no home folder for the model cache; set HF_HOME");
  settings.token = read_token(home);
  settings.offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.listing_timeout_seconds = seconds("HF_HUB_ETAG_TIMEOUT", settings.listing_timeout_seconds);
  settings.download_timeout_seconds = seconds("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout_seconds);
  return settings;
}

}  // namespace temper::hub
