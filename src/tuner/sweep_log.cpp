#include "tuner/sweep_log.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "core/log.h"

namespace temper::tune {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr int kMaxDepth = 8;
constexpr std::array<std::string_view, 3> kStatusNames = {"checked", "dropped", "wrong"};

std::string literal(const std::string& text) { return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace); }

template <class Items, class Print>
std::string joined(const Items& items, const Print& print) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + print(item);
  return text;
}

std::string times_text(const std::vector<double>& times) {
  return joined(times, [](double time) { return fmt::format("{:.5g}", time); });
}

// The library would cast any number, even one that T cannot hold.
template <class T>
T whole(const Json& number) {
  require(number.is_number_unsigned() && std::in_range<T>(number.get<uint64_t>()),
          "a count is out of range, or not written in digits");
  return number.get<T>();
}

std::vector<double> read_times(const Json& list) {
  auto times = list.get<std::vector<double>>();
  require(!times.empty() && std::ranges::min(times) > 0, "times must be positive");
  return times;
}

Stamp read_stamp(const Json& line) {
  require(line.contains("temper_sweep"), "this is not a sweep log");
  const int version = whole<int>(line.at("temper_sweep"));
  require(version == kFormatVersion, "the format's version is {}; this build reads {}", version, kFormatVersion);
  return {line.at("device"), line.at("family"), line.at("driver"), line.at("emulated")};
}

Point read_point(const Json& line) {
  Point point{.walk = line.at("walk"),
              .axis = line.at("axis"),
              .size = whole<int64_t>(line.at("size")),
              .problem = Region::parse(line.at("problem").get<std::string>()),
              .steady = line.at("steady"),
              .noise = line.at("noise")};
  require(point.size > 0 && point.noise >= 0, "the size or the noise is out of range");
  for (const auto& [family, version] : line.at("versions").get_ref<const Json::object_t&>()) {
    point.versions[family] = whole<int>(version);
  }
  for (const Json& entry : line.at("candidates")) {
    const std::string kernel = entry.at(0);
    require(point.versions.contains(NamedChoice::parse(kernel).family), "{} has no version", kernel);
    const auto* status = std::ranges::find(kStatusNames, entry.at(1).get<std::string>());
    require(status != kStatusNames.end(), "{} has an unknown status", kernel);
    point.candidates.push_back({kernel, static_cast<Status>(status - kStatusNames.begin()), read_times(entry.at(2))});
  }
  require(!point.candidates.empty(), "there are no candidates");
  return point;
}

Profile read_profile(const Json& line) {
  Profile profile{
      .walk = line.at("walk"), .axis = line.at("axis"), .microseconds = read_times(line.at("microseconds"))};
  for (const Json& size : line.at("sizes")) profile.sizes.push_back(whole<int64_t>(size));
  require(profile.sizes.size() == profile.microseconds.size() && std::ranges::min(profile.sizes) > 0,
          "there must be a positive size for each time");
  for (const Json& pair : line.at("cliffs")) {
    const Cliff cliff{whole<size_t>(pair.at(0)), whole<size_t>(pair.at(1))};
    require(cliff.smaller < cliff.larger && cliff.larger < profile.sizes.size(), "a cliff is out of range");
    profile.cliffs.push_back(cliff);
  }
  return profile;
}

Json parse_line(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    require(depth < kMaxDepth, "it is nested too deeply");
    return true;
  });
}

}  // namespace

double Candidate::time() const {
  std::vector<double> sorted = microseconds;
  std::ranges::sort(sorted);
  sorted.resize((sorted.size() + 1) / 2);
  return std::accumulate(sorted.begin(), sorted.end(), 0.0) / sorted.size();
}

const Candidate& Point::best() const {
  const Candidate* fastest = &by_default();
  for (const Candidate& candidate : candidates) {
    if (candidate.status == Status::Checked && candidate.time() < fastest->time()) fastest = &candidate;
  }
  return *fastest;
}

const Candidate* Point::find(std::string_view kernel) const {
  const auto found = std::ranges::find(candidates, kernel, &Candidate::kernel);
  return found == candidates.end() ? nullptr : &*found;
}

std::string Profile::describe(const Cliff& cliff) const {
  const double slow = microseconds[cliff.smaller];
  const double fast = microseconds[cliff.larger];
  return fmt::format("{}: {}={} takes {:.1f} us, {:.2f} times the {:.1f} us of {}={}", walk, axis, sizes[cliff.smaller],
                     slow, slow / fast, fast, axis, sizes[cliff.larger]);
}

std::string to_line(const Stamp& stamp) {
  return fmt::format(R"({{"temper_sweep":{},"device":{},"family":{},"driver":{},"emulated":{}}})", kFormatVersion,
                     literal(stamp.device), literal(stamp.family), literal(stamp.driver), stamp.emulated) +
         '\n';
}

std::string to_line(const Point& point) {
  const auto version = [](const auto& entry) { return fmt::format("{}:{}", literal(entry.first), entry.second); };
  const auto candidate = [](const Candidate& one) {
    return fmt::format(R"([{},"{}",[{}]])", literal(one.kernel), kStatusNames.at(static_cast<size_t>(one.status)),
                       times_text(one.microseconds));
  };
  return fmt::format(R"({{"walk":{},"axis":{},"size":{},"problem":{},"versions":{{{}}},"steady":{},"noise":{:.4f},)"
                     R"("candidates":[{}]}})",
                     literal(point.walk), literal(point.axis), point.size, literal(point.problem.str()),
                     joined(point.versions, version), point.steady, point.noise, joined(point.candidates, candidate)) +
         '\n';
}

std::string to_line(const Profile& profile) {
  const auto size = [](int64_t one) { return std::to_string(one); };
  const auto cliff = [](const Cliff& one) { return fmt::format("[{},{}]", one.smaller, one.larger); };
  return fmt::format(R"({{"walk":{},"axis":{},"sizes":[{}],"microseconds":[{}],"cliffs":[{}]}})", literal(profile.walk),
                     literal(profile.axis), joined(profile.sizes, size), times_text(profile.microseconds),
                     joined(profile.cliffs, cliff)) +
         '\n';
}

Log parse_log(std::string_view text, std::string_view name) {
  require(text.find('\n') != std::string_view::npos, "{}: this is not a sweep log", name);
  Log log;
  int line_number = 0;
  for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    try {
      if (++line_number > 1 && text.find_first_not_of(" \t\r") == end) continue;
      const Json line = parse_line(text.substr(0, end));
      if (line_number == 1) {
        log.stamp = read_stamp(line);
      } else if (line.contains("cliffs")) {
        log.profiles.push_back(read_profile(line));
      } else {
        log.points.push_back(read_point(line));
      }
    } catch (const Json::parse_error&) {
      fail("{}: line {}: it is not JSON", name, line_number);
    } catch (const Json::exception&) {
      fail("{}: line {}: a field is missing, or of the wrong type", name, line_number);
    } catch (const Error& error) {
      fail("{}: line {}: {}", name, line_number, error.what());
    }
  }
  if (!text.empty()) log_warning("{}: line {} has no end, and is left out", name, line_number + 1);
  return log;
}

}  // namespace temper::tune
