#include "text/hf_tokenizer.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"
#include "files/gguf.h"
#include "files/json_fields.h"
#include "text/added_tokens.h"
#include "text/chat.h"
#include "text/pretokenizer.h"
#include "text/unicode.h"
#include "text/vocabulary.h"

namespace temper {
namespace {

constexpr int64_t kMaxTokens = 1 << 22;
constexpr int64_t kMaxGap = 1 << 16;  // Ids that no token has. Each takes memory, but nothing of the file.

bool is_true(const Json& value) { return value.is_boolean() && value.get<bool>(); }
std::string_view text_of(const Json& value) {
  return value.is_string() ? value.get_ref<const std::string&>() : std::string_view();
}
std::string_view type_of(const Json& step) { return text_of(member(step, "type")); }

Json read_optional(const std::string& path) { return path_exists(path) ? read_json_file(path) : Json(); }

// The steps of a normaliser, pre-tokenizer or post-processor, which is nothing, one step or a sequence of them.
std::vector<const Json*> steps_of(const Json& stage) {
  if (stage.is_null()) return {};
  if (type_of(stage) != "Sequence") return {&stage};
  std::vector<const Json*> steps;
  for (const std::string_view list : {"normalizers", "pretokenizers", "processors"}) {
    for (const Json& step : member(stage, list)) std::ranges::copy(steps_of(step), std::back_inserter(steps));
  }
  return steps;
}

[[noreturn]] void refuse_step(std::string_view stage, const Json& step) {
  fail("the {} {} is not supported", stage, quote(step.dump()));
}

// A pattern as split_rules() writes it.
std::string canonical(std::string_view pattern) {
  std::string written;
  while (!pattern.empty()) {
    const Utf8Char next = first_char(pattern);
    if (next.code == '\r' || next.code == '\n') {
      written += next.code == '\r' ? "\\r" : "\\n";
    } else {
      written += next.code < 0x80 ? std::string(1, pattern[0]) : fmt::format("\\x{{{:X}}}", uint32_t{next.code});
    }
    pattern.remove_prefix(next.size);
  }
  return written;
}

std::string identify_split_rule(const Json& pre_tokenizer, bool whole_words) {
  std::vector<std::string> patterns;
  for (const Json* step : steps_of(pre_tokenizer)) {
    const std::string_view regex = text_of(member(member(*step, "pattern"), "Regex"));
    // Keeping only the matches, the other way to write these, is the same for a pattern that leaves no gaps.
    const std::string_view behavior = text_of(member(*step, "behavior"));
    const bool isolates = is_true(member(*step, "invert")) ? behavior == "Removed" : behavior == "Isolated";
    if (type_of(*step) == "Split" && isolates && !regex.empty()) {
      patterns.push_back(canonical(regex));
    } else if (type_of(*step) == "Digits") {
      patterns.emplace_back(is_true(member(*step, "individual_digits")) ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type_of(*step) == "ByteLevel" && !is_true(member(*step, "add_prefix_space"))) {
      const Json& use_regex = member(*step, "use_regex");
      if (use_regex.is_null() || is_true(use_regex)) patterns.emplace_back(kGpt2Pattern);
    } else {
      refuse_step("pre-tokenizer", *step);
    }
  }
  for (const SplitRule& rule : split_rules()) {
    std::vector<std::string_view> expected = rule.patterns;
    // No merge of this vocabulary joins two digits, so it is all one whether they are cut apart.
    if (rule.names[0] == "deepseek-llm" && !patterns.empty() && patterns.back() == R"(\p{N})")
      expected.back() = R"(\p{N})";
    if (rule.whole_words == whole_words && std::ranges::equal(expected, patterns)) return std::string(rule.names[0]);
  }
  fail("the pre-tokenizer that splits on {}{} is not supported", quote(patterns.empty() ? "" : patterns[0]),
       whole_words ? ", with ignore_merges," : "");
}

class Converter {
 public:
  explicit Converter(const std::string& folder)
      : folder_(folder),
        tokenizer_(read_json_file(folder + "/tokenizer.json")),
        config_(read_optional(folder + "/tokenizer_config.json")),
        special_map_(read_optional(folder + "/special_tokens_map.json")),
        model_config_(read_optional(folder + "/config.json")),
        generation_(read_optional(folder + "/generation_config.json")) {}

  Metadata convert(int64_t min_size) {
    const Json& model = member(tokenizer_, "model");
    if (type_of(model) != "BPE" && !(type_of(model).empty() && member(model, "merges").is_array())) {
      fail("the model {} is not supported; only BPE is, over bytes or as SentencePiece", quote(type_of(model)));
    }
    read_tokens(model, min_size);
    const auto is_byte_level = [](const Json* step) { return type_of(*step) == "ByteLevel"; };
    if (std::ranges::any_of(steps_of(member(tokenizer_, "pre_tokenizer")), is_byte_level)) {
      convert_byte_pair(model);
    } else {
      convert_sentencepiece(model);
    }
    convert_added_options();
    convert_special_tokens();
    convert_templates();
    set("tokens", std::move(tokens_));
    set("token_type", std::move(types_));
    return std::move(metadata_);
  }

 private:
  void set(std::string_view key, MetadataValue value) {
    metadata_.set(fmt::format("tokenizer.ggml.{}", key), std::move(value));
  }

  void grow_to(int64_t size) {
    require(size <= kMaxTokens, "the vocabulary has {} tokens, past the limit of {}", size, kMaxTokens);
    while (std::ssize(tokens_) < size) tokens_.push_back(fmt::format("[PAD{}]", tokens_.size()));
    types_.resize(tokens_.size(), static_cast<int32_t>(TokenType::Unused));
  }

  int32_t place(const Json& given_id, std::string_view spelling, TokenType type) {
    if (!given_id.is_number_unsigned() || given_id.get<uint64_t>() >= static_cast<uint64_t>(id_limit_)) {
      fail("the token {} has the id {}, which is out of range or not an integer", quote(spelling),
           quote(given_id.dump()));
    }
    const auto id = given_id.get<int32_t>();
    grow_to(id + 1);
    tokens_[id] = spelling;
    types_[id] = static_cast<int32_t>(type);
    return id;
  }

  void place_added(const Json& id, const Json& token) {
    const std::string_view spelling = text_of(member(token, "content"));
    const bool control = is_true(member(token, "special")) || looks_like_marker(spelling);
    added_[place(id, spelling, control ? TokenType::Control : TokenType::UserDefined)] = &token;
  }

  void convert_added_options() {
    for (const auto& [option, key] : kAddedTokenOptions) {
      std::vector<int32_t> ids;
      for (const auto& [id, token] : added_) {
        if (is_true(member(*token, option))) ids.push_back(id);
      }
      if (!ids.empty()) metadata_.set(std::string(key), std::move(ids));
    }
  }

  void read_tokens(const Json& model, int64_t min_size) {
    const Json& vocab = member(model, "vocab");
    require(vocab.is_object() && !vocab.empty(), "it has no vocabulary");
    const Json& added = member(config_, "added_tokens_decoder");
    const int64_t listed = std::ssize(vocab) + std::ssize(added) + std::ssize(member(tokenizer_, "added_tokens"));
    id_limit_ = std::min(listed + kMaxGap, kMaxTokens);
    for (const auto& [spelling, id] : vocab.get_ref<const Json::object_t&>()) place(id, spelling, TokenType::Normal);
    if (added.is_object()) {
      for (const auto& [id, token] : added.get_ref<const Json::object_t&>()) {
        place_added(parse_json(id, "the id of an added token"), token);
      }
    }
    for (const Json& token : member(tokenizer_, "added_tokens")) place_added(member(token, "id"), token);
    grow_to(min_size);
    ids_.reserve(tokens_.size());
    for (size_t id = 0; id < tokens_.size(); ++id) ids_.emplace(tokens_[id], static_cast<uint32_t>(id));
    ids_.erase("");  // Which is how a name that is absent reads.
  }

  // Older files write a merge as "a b", newer ones as ["a", "b"].
  static std::pair<std::string_view, std::string_view> halves(const Json& merge) {
    if (merge.is_array() && merge.size() == 2) return {text_of(merge[0]), text_of(merge[1])};
    const std::string_view text = text_of(merge);
    const size_t space = text.find(' ', 1);
    if (space == std::string_view::npos) fail("the merge {} is not a pair of tokens", quote(merge.dump()));
    return {text.substr(0, space), text.substr(space + 1)};
  }

  void convert_byte_pair(const Json& model) {
    set("model", std::string("gpt2"));
    set("pre", identify_split_rule(member(tokenizer_, "pre_tokenizer"), is_true(member(model, "ignore_merges"))));
    for (const Json* step : steps_of(member(tokenizer_, "normalizer"))) {
      if (type_of(*step) != "NFC") refuse_step("normaliser", *step);
      metadata_.set(std::string(kNfcKey), true);
    }
    std::vector<std::string> merges;
    for (const Json& merge : member(model, "merges")) {
      const auto [left, right] = halves(merge);
      merges.push_back(fmt::format("{} {}", left, right));
    }
    set("merges", std::move(merges));
  }

  void convert_sentencepiece(const Json& model) {
    require(is_true(member(model, "byte_fallback")),
            "BPE that is neither byte-level nor has byte_fallback is not supported");
    set("model", std::string("llama"));
    set("pre", std::string("default"));
    convert_space_prefix();
    for (int byte = 0; byte < 256; ++byte) set_type(fmt::format("<0x{:02X}>", byte), TokenType::Byte);
    set_type(text_of(member(model, "unk_token")), TokenType::Unknown);

    // The merges were listed in the order of their results' scores, so a token's first merge gives its score back.
    const Json& merges = member(model, "merges");
    std::vector<float> scores(tokens_.size(), -static_cast<float>(merges.size()));
    float score = 0;
    for (const Json& merge : merges) {
      const auto [left, right] = halves(merge);
      const auto joined = ids_.find(fmt::format("{}{}", left, right));
      if (joined != ids_.end()) scores[joined->second] = std::max(scores[joined->second], score);
      score -= 1;
    }
    set("scores", std::move(scores));
  }

  void convert_space_prefix() {
    bool prefix = false;
    for (const Json* step : steps_of(member(tokenizer_, "normalizer"))) {
      const bool prepends = type_of(*step) == "Prepend" && text_of(member(*step, "prepend")) == "▁";
      const bool escapes = type_of(*step) == "Replace" && text_of(member(*step, "content")) == "▁" &&
                           text_of(member(member(*step, "pattern"), "String")) == " ";
      if (!prepends && !escapes) refuse_step("normaliser", *step);
      prefix |= prepends;
    }
    for (const Json* step : steps_of(member(tokenizer_, "pre_tokenizer"))) {
      if (type_of(*step) != "Metaspace") refuse_step("pre-tokenizer", *step);
      const std::string_view scheme = text_of(member(*step, "prepend_scheme"));
      prefix |= scheme.empty() ? is_true(member(*step, "add_prefix_space")) : scheme != "never";
      if (scheme == "first") metadata_.set(std::string(kPrefixOnlyFirstKey), true);
    }
    set("add_space_prefix", prefix);
  }

  void set_type(std::string_view spelling, TokenType type) {
    if (const auto found = ids_.find(spelling); found != ids_.end()) types_[found->second] = static_cast<int32_t>(type);
  }

  // A number, or a list of them.
  std::vector<uint32_t> listed_ids(const Json& value) const {
    std::vector<uint32_t> ids;
    for (const Json& id : value) {
      if (id.is_number_unsigned() && id.get<uint64_t>() < tokens_.size()) ids.push_back(id.get<uint32_t>());
    }
    return ids;
  }

  // The token that the configuration files name as "bos_token", say.
  std::optional<uint32_t> named_token(const std::string& role) const {
    for (const Json* file : {&config_, &special_map_}) {
      const Json& named = member(*file, role);
      const auto found = ids_.find(text_of(named.is_object() ? member(named, "content") : named));
      if (found != ids_.end()) return found->second;
    }
    const std::vector<uint32_t> ids = listed_ids(member(model_config_, role + "_id"));
    return ids.empty() ? std::nullopt : std::optional(ids[0]);
  }

  // The token that the post-processor puts at the start or the end of a text.
  std::optional<uint32_t> framing_token(bool start) const {
    for (const Json* step : steps_of(member(tokenizer_, "post_processor"))) {
      const Json& items = member(*step, "single");
      if (!items.is_array() || items.empty()) continue;
      const Json& special = member(start ? items.front() : items.back(), "SpecialToken");
      if (const auto found = ids_.find(text_of(member(special, "id"))); found != ids_.end()) return found->second;
    }
    return std::nullopt;
  }

  void convert_special_tokens() {
    const auto set_id = [&](std::string_view role, std::optional<uint32_t> id) {
      if (id) set(fmt::format("{}_token_id", role), *id);
    };
    for (const std::string role : {"bos", "eos"}) {
      const std::optional<uint32_t> framing = framing_token(role == "bos");
      set_id(role, framing ? framing : named_token(role + "_token"));
      set(fmt::format("add_{}_token", role), framing || is_true(member(config_, fmt::format("add_{}_token", role))));
    }
    set_id("unknown", named_token("unk_token"));
    set_id("padding", named_token("pad_token"));

    // GGUF has two more keys for ends, which go to those that no reader would know by their spelling.
    std::vector<std::string_view> free_roles = {"eom", "eot"};
    for (const uint32_t id : listed_ids(member(generation_.is_null() ? model_config_ : generation_, "eos_token_id"))) {
      if (metadata_.find_int("tokenizer.ggml.eos_token_id") == int64_t{id} || is_end_marker(tokens_[id])) continue;
      if (free_roles.empty()) {
        log_warning("the model has too many end tokens for GGUF; {} will not end a reply", quote(tokens_[id]));
        continue;
      }
      set_id(free_roles.back(), id);
      free_roles.pop_back();
    }
  }

  void convert_templates() {
    std::map<std::string, std::string, std::less<>> templates;
    const Json& listed = member(config_, "chat_template");
    if (listed.is_string()) templates["default"] = text_of(listed);
    if (listed.is_array()) {
      for (const Json& entry : listed)
        templates[std::string(text_of(member(entry, "name")))] = text_of(member(entry, "template"));
    }
    for (const auto& [name, file] : {std::pair("default", "/chat_template.jinja"),
                                     std::pair("tool_use", "/additional_chat_templates/tool_use.jinja")}) {
      if (path_exists(folder_ + file)) templates[name] = read_template_file(folder_ + file);
    }
    if (templates.contains("default")) metadata_.set("tokenizer.chat_template", templates["default"]);
    if (templates.contains("tool_use")) {
      metadata_.set("tokenizer.chat_template.tool_use", templates["tool_use"]);
      metadata_.set("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
    }
  }

  std::string folder_;
  Json tokenizer_;
  Json config_;
  Json special_map_;
  Json model_config_;
  Json generation_;

  int64_t id_limit_ = 0;
  std::vector<std::string> tokens_;
  std::vector<int32_t> types_;
  std::map<int32_t, const Json*> added_;
  std::unordered_map<std::string_view, uint32_t> ids_;  // Views of tokens_.
  Metadata metadata_;
};

}  // namespace

Metadata read_hf_tokenizer(const std::string& folder, int64_t min_size) {
  const std::string path = folder + "/tokenizer.json";
  require(path_exists(path), "{} has no tokenizer.json{}", folder,
          path_exists(folder + "/tokenizer.model")
              ? "; tokenizer.model alone is not read: save it again with transformers"
              : "");
  Converter converter(folder);
  try {
    return converter.convert(min_size);
  } catch (const Json::exception& error) {
    fail("{} is not laid out as a tokenizer: {}", path, error.what());
  } catch (const Error& error) {
    fail("{}: {}", path, error.what());
  }
}

Metadata read_tokenizer_metadata(const std::string& path) {
  return is_folder(path) ? read_hf_tokenizer(path) : read_gguf_metadata(path);
}

}  // namespace temper
