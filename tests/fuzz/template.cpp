// A chat template, alone and then on the chat request "request".

#include "text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "files/metadata.h"
#include "fuzz/harness.h"
#include "text/jinja/builtins.h"
#include "text/reply/chat_format.h"

namespace temper::fuzz {
namespace {

// The real budget would spend seconds on each endless loop.
constexpr int64_t kSteps = 20'000;

void check_ranges(const Text& text) {
  size_t done = 0;
  for (const auto [begin, end] : text.untrusted()) {
    TEMPER_ASSERT((begin > done || done == 0) && begin < end && end <= text.size());
    done = end;
  }
}

}  // namespace

void run(const Input& input) {
  const jinja::Template parsed(input[""]);
  const bool has_request = !input["request"].empty();
  const Json request = parse_json(has_request ? input["request"] : R"({"s": "a <b> é", "n": [1, {"k": null}]})", "it");
  {
    const jinja::Budget budget(kSteps);
    const jinja::Value variables = jinja::from_json(request, /*untrusted=*/true);
    check_ranges(parsed.render(variables.dict()));
  }
  if (has_request) check_ranges(ChatFormat(ChatTemplate(Metadata(), input[""])).prepare(request).prompt);
}

}  // namespace temper::fuzz
