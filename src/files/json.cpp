#include "files/json.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/error.h"
#include "files/file_io.h"
#include "files/saved_text.h"

namespace temper {
namespace {

constexpr int64_t kMaxFileBytes = 256'000'000;  // Several times the largest tokenizer.json.

// The library's own builder searches an ordered object at every insertion, which takes minutes for a vocabulary.
class Builder {
 public:
  explicit Builder(std::string_view what) : what_(what) {}
  Json take() { return std::move(root_); }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(); }
  bool start_object(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() {
    Json array(std::move(open_.back().values));
    open_.pop_back();
    return add(std::move(array));
  }

  // As in Python, a repeated key keeps its first place and takes its last value.
  bool end_object() {
    auto& [keys, values] = open_.back();
    Json::object_t members;
    members.reserve(keys.size());
    std::unordered_map<std::string_view, size_t> places;
    for (size_t i = 0; i < keys.size(); ++i) {
      const auto [place, added] = places.try_emplace(keys[i], members.size());
      if (added) members.emplace_back(keys[i], nullptr);
      members.data()[place->second].second = std::move(values[i]);
    }
    open_.pop_back();
    return add(std::move(members));
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const Json::exception& error) {
    // Drops the library's error number, and the echo of the input, which has no bound.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    fail("{} is not valid JSON: {}", what_, reason.substr(0, std::min<size_t>(reason.find("; last read"), 200)));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool open() {
    require(open_.size() < kMaxJsonDepth, "{} is nested more than {} levels deep", what_, kMaxJsonDepth);
    open_.emplace_back();
    return true;
  }

  bool add(Json value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view what_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  text = as_utf8(text, what);
  // The library would take it for the end, and pass over the rest.
  require(text.find('\0') == std::string_view::npos, "{} is not valid JSON: it holds a zero byte", what);
  Builder builder(what);
  Json::sax_parse(text, &builder);
  return builder.take();
}

Json read_json_file(const std::string& path) {
  const std::string text = read_text_file(path, kMaxFileBytes);
  refuse_placeholder(path, text);
  return parse_json(text, path);
}

}  // namespace temper
