#include "files/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <memory>

namespace temper::hub {
namespace {

constexpr int kMaxRedirects = 10;

// "https://host:443". Messages name no more of an address than this, since its query may be a credential.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  require(curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK, "the hub's address is not a URL");
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return std::string(text != nullptr ? text : "");
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  require(scheme == "https" || scheme == "http", "the hub gave an address that is neither http nor https");
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

// One request and its response.
class Exchange {
 public:
  Exchange(const HttpRequest& request, const std::string& url, const HttpSink& sink)
      : sink_(sink), origin_(origin_of(url)) {
    require(curl_ != nullptr, "cannot start libcurl");
    const long timeout = request.timeout_seconds;
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "temper");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, timeout);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, timeout);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_HEADERFUNCTION, &Exchange::call<&Exchange::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &Exchange::call<&Exchange::on_body>);
    set(CURLOPT_WRITEDATA, this);
    if (request.first_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
    if (!request.token.empty() && origin_ == origin_of(request.token_url)) {
      headers_.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + request.token).c_str()));
      set(CURLOPT_HTTPHEADER, headers_.get());
    }
    for (const char* name : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {  // The last one wins.
      if (const char* bundle = std::getenv(name); bundle != nullptr && *bundle != '\0') set(CURLOPT_CAINFO, bundle);
    }
  }

  HttpResponse perform() {
    const CURLcode result = curl_easy_perform(curl_.get());
    if (failure_) std::rethrow_exception(failure_);
    if (result != CURLE_OK) throw NetworkError(fmt::format("{}: {}", origin_, curl_easy_strerror(result)));
    return response_;
  }

  // Empty unless the response was a redirect.
  std::string redirect() const {
    const char* url = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &url);
    return url != nullptr ? url : "";
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  // An exception must not unwind through libcurl: it waits in `failure_`.
  template <void (Exchange::*kHandler)(std::string_view)>
  static size_t call(char* data, size_t /*one*/, size_t size, void* self) {
    auto* exchange = static_cast<Exchange*>(self);
    try {
      (exchange->*kHandler)({data, size});
      return size;
    } catch (...) {
      exchange->failure_ = std::current_exception();
      return 0;
    }
  }

  void on_header(std::string_view line) {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    const auto is = [&](std::string_view name) {
      const auto same_letter = [](unsigned char given, unsigned char lower) { return std::tolower(given) == lower; };
      return std::ranges::equal(line.substr(0, name.size()), name, same_letter);
    };
    if (status == 206 && is("content-range:")) {
      const size_t digits = std::min(line.find_first_of("0123456789"), line.size());
      offset_ = std::strtoll(std::string(line.substr(digits, 18)).c_str(), nullptr, 10);
    } else if (const size_t relation = line.find("rel=\"next\""); is("link:") && relation != line.npos) {
      const size_t open = line.rfind('<', relation);
      if (open != line.npos) response_.next_page = line.substr(open + 1, line.find('>', open) - open - 1);
    }
  }

  void on_body(std::string_view piece) {
    if (!response_.ok()) return;
    sink_(offset_, piece);
    offset_ += std::ssize(piece);
  }

  const HttpSink& sink_;
  std::string origin_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response_;
  int64_t offset_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

HttpResponse http_get(const HttpRequest& request, const HttpSink& sink) {
  [[maybe_unused]] static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  // Redirects are followed here, not by libcurl, so that each hop decides afresh whether it gets the token.
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Exchange exchange(request, url, sink);
    const HttpResponse response = exchange.perform();
    url = exchange.redirect();
    if (url.empty()) return response;
  }
  fail("{} redirects more than {} times", origin_of(request.url), kMaxRedirects);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool plain = (byte < 0x80 && std::isalnum(byte) != 0) || std::string_view("/-._~").find(letter) != path.npos;
    escaped += plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace temper::hub
