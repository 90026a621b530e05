#include "text/chat.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/log.h"
#include "files/file_io.h"
#include "files/metadata.h"
#include "text/jinja/builtins.h"
#include "text/jinja/template.h"
#include "text/message_style.h"
#include "text/vocabulary.h"

namespace temper {
namespace {

using jinja::Dict;
using jinja::Value;

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

std::string_view own_source(const Metadata& metadata) {
  const std::string_view source = metadata.find_string("tokenizer.chat_template").value_or("");
  if (source.empty()) log_warning("the model has no chat template; using ChatML");
  return source.empty() || source == "chatml" ? kChatMl : source;
}

// A list of objects, or none for an empty or absent one.
Value optional_list(const Dict& request, std::string_view key) {
  const Value list = request.get(key);
  if (list.is_undefined() || list.is_none()) return nullptr;
  require(list.is_list() && std::ranges::all_of(list.list(), &Value::is_dict), "'{}' must be a list of objects", key);
  return list.truthy() ? list : nullptr;
}

// One template, and what it needs besides a request.
class Formatter {
 public:
  Formatter(const Metadata& metadata, std::string_view source) : template_(source) {
    for (const auto& [name, role] :
         {std::pair("bos_token", "bos"), {"eos_token", "eos"}, {"unk_token", "unknown"}, {"pad_token", "padding"}}) {
      const std::optional<Token> token = special_token(metadata, role);
      special_tokens_.emplace_back(name, token ? metadata.get_strings("tokenizer.ggml.tokens")[*token] : "");
    }
    style_ = find_message_style(
        source, [&](const Value& request, const MessageStyle& style) { return render(request.dict(), style); });
  }

  Text render(const Dict& request) const { return render(request, style_); }
  const std::string& source() const { return template_.source(); }

 private:
  Text render(const Dict& request, const MessageStyle& style) const {
    Dict variables;
    for (const auto& [name, spelling] : special_tokens_) variables.set(name, Value::text(spelling));
    variables.set("tools", optional_list(request, "tools"));
    variables.set("documents", optional_list(request, "documents"));

    const Value asked = request.get("add_generation_prompt");
    const bool unsaid = asked.is_undefined() || asked.is_none();
    require(unsaid || asked.kind() == Value::Kind::Bool, "'add_generation_prompt' must be true or false");
    variables.set("add_generation_prompt", unsaid || asked.truthy());

    if (const Value extra = request.get("chat_template_kwargs"); !extra.is_undefined() && !extra.is_none()) {
      require(extra.is_dict(), "'chat_template_kwargs' must be an object");
      for (const auto& [name, value] : extra.dict().members()) variables.set(name, value);
    }
    variables.set("messages", normalize_messages(request.get("messages"), style));
    return template_.render(variables);
  }

  jinja::Template template_;
  std::vector<std::pair<std::string_view, std::string>> special_tokens_;
  MessageStyle style_;
};

}  // namespace

struct ChatTemplate::Impl {
  Formatter usual;
  std::optional<Formatter> for_tools;
};

ChatTemplate::ChatTemplate(const Metadata& metadata, std::string_view source) {
  auto impl = std::make_unique<Impl>(Impl{Formatter(metadata, source.empty() ? own_source(metadata) : source)});
  const std::optional<std::string_view> for_tools = metadata.find_string("tokenizer.chat_template.tool_use");
  if (source.empty() && for_tools) impl->for_tools.emplace(metadata, *for_tools);
  impl_ = std::move(impl);
}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

Text ChatTemplate::render(const Json& request) const {
  const jinja::Budget budget;
  Value body;
  try {
    body = jinja::from_json(request, /*untrusted=*/true);
  } catch (const Error& error) {
    fail("the request is too large: {}", error.what());
  }
  require(body.is_dict(), "the request must be a JSON object with 'messages', but is {}", body.type_name());
  const bool use_tools = impl_->for_tools && body.dict().get("tools").truthy();
  return (use_tools ? *impl_->for_tools : impl_->usual).render(body.dict());
}

Text ChatTemplate::render(std::span<const ChatMessage> messages) const {
  const jinja::Budget budget;
  jinja::List list;
  for (const ChatMessage& message : messages) {
    Dict fields;
    fields.set("role", Value::text(message.role, /*untrusted=*/true));
    fields.set("content", Value::text(message.content, /*untrusted=*/true));
    list.emplace_back(std::move(fields));
  }
  Dict request;
  request.set("messages", std::move(list));
  return impl_->usual.render(request);
}

const std::string& ChatTemplate::source() const { return impl_->usual.source(); }

std::string read_template_file(const std::string& path) {
  std::string source = read_text_file(path, jinja::kMaxSourceBytes);
  refuse_placeholder(path, source);
  return source;
}

}  // namespace temper
