#include "files/hub/remote.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "files/json.h"

namespace temper::hub {
namespace {

constexpr size_t kMaxPageBytes = size_t{64} << 20;
constexpr int kMaxPages = 1000;

bool is_plain_path(std::string_view path) {
  const std::string wrapped = fmt::format("/{}/", path);
  return std::ranges::none_of(path, [](unsigned char letter) { return letter < ' '; }) &&
         wrapped.find("//") == path.npos && wrapped.find("/./") == path.npos && wrapped.find("/../") == path.npos;
}

}  // namespace

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) && text.find_first_not_of("0123456789abcdef") == text.npos;
}

Remote::Remote(Settings settings, std::string repository)
    : settings_(std::move(settings)), repository_(std::move(repository)) {
  try {
    list();
  } catch (const Json::exception&) {
    fail("the hub's listing of {} is not in the expected form", repository_);
  }
}

void Remote::list() {
  const std::string api = fmt::format("{}/api/models/{}", settings_.endpoint, repository_);
  std::string url = api + "/revision/main";
  commit_ = parse_json(get_page(url), "the hub's answer").at("sha").get<std::string>();
  require(is_hash(commit_), "the hub named no valid commit of {}", repository_);

  url = fmt::format("{}/tree/{}?recursive=true&expand=false", api, commit_);
  for (int page = 0; !url.empty(); ++page) {
    require(page < kMaxPages, "the hub's listing of {} has more than {} pages", repository_, kMaxPages);
    for (const Json& entry : parse_json(get_page(url), "the hub's answer")) {
      if (entry.at("type") != "file") continue;
      const Json& stored = entry.contains("lfs") && entry.at("lfs").is_object() ? entry.at("lfs") : entry;
      const RemoteFile file{.path = entry.at("path"), .size = stored.at("size"), .checksum = stored.at("oid")};
      if (is_plain_path(file.path) && file.size >= 0) files_[file.path] = file;
    }
  }
}

// Leaves in `url` the address of the next page, or nothing.
std::string Remote::get_page(std::string& url) const {
  std::string body;
  const auto keep = [&](int64_t /*offset*/, std::string_view piece) {
    require(body.size() + piece.size() <= kMaxPageBytes, "the hub's listing of {} is too large", repository_);
    body += piece;
  };
  url = get(url, 0, settings_.listing_timeout_seconds, keep).next_page;
  return body;
}

void Remote::read(const RemoteFile& file, int64_t first_byte, const HttpSink& sink) const {
  get(fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, commit_, escape_path(file.path)), first_byte,
      settings_.download_timeout_seconds, sink);
}

HttpResponse Remote::get(const std::string& url, int64_t first_byte, int timeout_seconds, const HttpSink& sink) const {
  HttpResponse response = http_get({.url = url,
                                    .token = settings_.token,
                                    .token_url = settings_.endpoint,
                                    .first_byte = first_byte,
                                    .timeout_seconds = timeout_seconds},
                                   sink);
  if (response.ok()) return response;
  const std::string answer = fmt::format("the hub answered {} for {}", response.status, repository_);
  if (response.status == 429 || response.status >= 500) throw NetworkError(answer);
  // To a stranger, the hub says 401 both for a private repository and for one that does not exist.
  require(response.status != 401 && response.status != 403,
          "{}: check the name; if the model is private or gated, set HF_TOKEN to a token with access", answer);
  fail("{}{}", answer, response.status == 404 ? ": check the name" : "");
}

}  // namespace temper::hub
