#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace temper {

// Objects keep their order, which chat templates print. Finding a key is linear in the size of its object.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 64;

// Takes time in proportion to the text. An error starts with `what` ("the request", a path) and gives line and column.
Json parse_json(std::string_view text, std::string_view what);
Json read_json_file(const std::string& path);

}  // namespace temper
