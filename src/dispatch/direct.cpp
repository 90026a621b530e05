#include "dispatch/direct.h"

#include <charconv>
#include <map>

#include "dispatch/registry.h"

namespace temper {
namespace {

static_assert(CopyLayout::kMaxAxes == Shape::kMaxRank);

std::map<std::string, DirectRegistration::Open, std::less<>>& openers() {
  static std::map<std::string, DirectRegistration::Open, std::less<>> registered;
  return registered;
}

}  // namespace

DirectRegistration::DirectRegistration(std::string_view name, Open open) { openers().emplace(name, std::move(open)); }

std::unique_ptr<DirectDevice> open_direct_device(std::string_view id, int threads) {
  const size_t colon = id.find(':');
  const std::string_view number = colon == std::string_view::npos ? "0" : id.substr(colon + 1);
  int ordinal = -1;
  const char* end = std::from_chars(number.data(), number.data() + number.size(), ordinal).ptr;
  const auto opener = openers().find(id.substr(0, colon));
  if (opener != openers().end() && end == number.data() + number.size() && ordinal >= 0) {
    return opener->second(ordinal, threads);
  }
  std::string names;
  for (const auto& [name, open] : openers()) names += (names.empty() ? "" : " and ") + name;
  throw Unsupported(fmt::format("the operators cannot run on '{}'; this build has them for {}", id, names));
}

}  // namespace temper
