#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "text/messages.h"

namespace temper {

// Renders a request, or throws.
using RequestRenderer = std::function<Text(const jinja::Value& request, const MessageStyle& style)>;

// Templates do not declare what they expect, so this renders a few small conversations and sees what comes out.
MessageStyle find_message_style(std::string_view source, const RequestRenderer& render);

}  // namespace temper
