#include "text/pretokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <string>

#include "core/error.h"

namespace temper {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

// Rewrites a pattern of Oniguruma, which `tokenizers` uses, to mean the same in PCRE2 and to run in linear time.
std::string for_pcre2(std::string_view pattern) {
  // Searched for as written, this would scan a run of spaces again from each one of them.
  if (pattern == R"(\s+$)") pattern = R"((?<!\s)\s++$)";

  const std::string white_space = R"(\t-\r\x{85}\p{Z})";  // PCRE2's \s also takes U+180E.
  std::string rewritten;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view item = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    if (item == "[" || item == "]") in_class = item == "[";
    if (item == R"(\s)") {
      rewritten += in_class ? white_space : '[' + white_space + ']';
    } else if (item == R"(\S)") {
      rewritten += "[^" + white_space + ']';
    } else {
      rewritten += item;
    }
    pattern.remove_prefix(item.size());
  }
  return rewritten;
}

Owned<pcre2_code> compile(std::string_view pattern) {
  const std::string source = for_pcre2(pattern);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF | PCRE2_UCP,
                                   &error, &error_offset, nullptr);
  require(code != nullptr, "PCRE2 cannot compile a pre-tokenizer (error {}); it must be built with Unicode", error);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, pcre2_match interprets the pattern.
  return {code, pcre2_code_free};
}

// The state of one call of Pretokenizer::split.
struct Splitter {
  void split(std::string_view text, std::span<const Owned<pcre2_code>> patterns) const {
    if (text.empty()) return;
    if (patterns.empty()) return sink(text);
    size_t done = 0;
    while (done < text.size()) {
      const int status = pcre2_match(patterns[0].get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                     PCRE2_NO_UTF_CHECK, match.get(), context);
      if (status == PCRE2_ERROR_NOMATCH) break;
      require(status >= 0, "cannot split the text into words: PCRE2 error {}", status);
      const size_t begin = pcre2_get_ovector_pointer(match.get())[0];
      const size_t end = pcre2_get_ovector_pointer(match.get())[1];
      TEMPER_ASSERT(end > begin);
      split(text.substr(done, begin - done), patterns.subspan(1));
      split(text.substr(begin, end - begin), patterns.subspan(1));
      done = end;
    }
    split(text.substr(done), patterns.subspan(1));
  }

  const Pretokenizer::Sink& sink;
  pcre2_match_context* context;
  Owned<pcre2_match_data> match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
};

}  // namespace

struct Pretokenizer::Patterns {
  std::vector<Owned<pcre2_code>> codes;
  Owned<pcre2_match_context> context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
};

Pretokenizer::Pretokenizer(const SplitRule& rule) {
  auto patterns = std::make_unique<Patterns>();
  for (const std::string_view pattern : rule.patterns) patterns->codes.push_back(compile(pattern));
  pcre2_set_match_limit(patterns->context.get(), UINT32_MAX);  // The default gives up on a run of ten million spaces.
  patterns_ = std::move(patterns);
}

Pretokenizer::~Pretokenizer() = default;

void Pretokenizer::split(std::string_view text, const Sink& sink) const {
  Splitter{sink, patterns_->context.get()}.split(text, patterns_->codes);
}

}  // namespace temper
