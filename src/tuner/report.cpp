#include "tuner/report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tuner/pool.h"

namespace temper::tune {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Temper tuning report</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; margin: 2em auto; padding: 0 1em; max-width: 1200px; color: #1c2430 }
h2 { margin-top: 2em; border-bottom: 1px solid #ccd } summary { cursor: pointer; margin: .6em 0; font-weight: 600 }
table { border-collapse: collapse; margin: .6em 0; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: 2px 8px; text-align: right; white-space: nowrap } th:first-child { text-align: left }
.map { font-size: 12px } .map td { border: 1px solid #fff; text-align: center } .map tbody th { font-weight: 400 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(270px, 1fr)); gap: 14px }
figure { margin: 0 } figcaption { font-size: 12px; min-height: 3em } svg text { font-size: 10px; fill: #566 }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6 } circle { fill: currentColor } line { stroke: #e3e6ea }
.default { color: #d9822b } .tuned { color: #1f6fd0 } .cliff { color: #c81e1e }
</style>
<h1>Temper tuning report</h1>
<p>Regret is the time that a choice takes beyond the fastest checked kernel at the same point. Curves have logarithmic
axes, and compare the <b class="default">cost model</b> with the <b class="tuned">table</b>. Point at a cell for its kernels.
)";

using Row = std::vector<const Point*>;  // One walk, by size.

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

struct Curve {
  std::string_view style;
  std::vector<double> microseconds;
};

std::string chart(const Profile& profile, const std::vector<Curve>& curves) {
  const std::vector<int64_t>& sizes = profile.sizes;
  double low = curves.front().microseconds.front();
  double high = low;
  for (const Curve& curve : curves) {
    low = std::min(low, std::ranges::min(curve.microseconds));
    high = std::max(high, std::ranges::max(curve.microseconds));
  }
  high = std::max(high, 1.5 * low);  // So that noise on a flat curve looks like noise.
  const auto share = [](double value, double from, double to) {
    return to > from ? std::log(value / from) / std::log(to / from) : 0.5;
  };
  const auto x = [&](size_t i) { return 52 + 200 * share(sizes[i], sizes.front(), sizes.back()); };
  const auto y = [&](double time) { return 112 - 102 * share(time, low, high); };

  std::string svg;
  for (const double time : {low, std::sqrt(low * high), high}) {
    svg += fmt::format(R"(<line x1="52" x2="252" y1="{0:.1f}" y2="{0:.1f}"/><text x="47" y="{0:.1f}" dy="3" )"
                       R"(text-anchor="end">{1:.{2}f} µs</text>)",
                       y(time), time, time < 100 ? 1 : 0);
  }
  double labelled_at = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (x(i) < labelled_at + 32) continue;
    labelled_at = x(i);
    svg += fmt::format(R"(<text x="{:.1f}" y="127" text-anchor="middle">{}</text>)", x(i), sizes[i]);
  }
  svg += fmt::format(R"(<text x="152" y="140" text-anchor="middle">{}</text>)", escaped(profile.axis));
  for (const auto& [style, times] : curves) {
    std::string corners;
    std::string dots;
    for (size_t i = 0; i < sizes.size(); ++i) {
      corners += fmt::format("{:.1f},{:.1f} ", x(i), y(times[i]));
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2"/>)", x(i), y(times[i]));
    }
    svg += fmt::format(R"(<g class="{}"><polyline points="{}"/>{}</g>)", style, corners, dots);
  }
  for (const Cliff& cliff : profile.cliffs) {
    svg += fmt::format(R"(<circle class="cliff" cx="{:.1f}" cy="{:.1f}" r="5"/>)", x(cliff.smaller),
                       y(profile.microseconds[cliff.smaller]));
  }
  return fmt::format(R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 270 145">{}</svg></figure>)",
                     escaped(profile.walk), svg);
}

std::string winner_cell(const Point& point) {
  const NamedChoice winner = NamedChoice::parse(point.best().kernel);
  const auto family = std::distance(point.versions.begin(), point.versions.find(winner.family));
  std::string text = winner.family;
  for (const auto& [name, value] : winner.parameters) text += fmt::format(" {}", value);
  return fmt::format(R"(<td style="background:hsl({} 60% 87%) " title="{}, {:.1f} µs">{})", 210 + 100 * family,
                     escaped(point.best().kernel), point.best().time(), escaped(text));
}

std::string regret_cell(const Point& point, const Candidate& choice) {
  const double regret = choice.time() / point.best().time() - 1;
  return fmt::format(R"(<td style="background:hsl(8 85% {:.0f}%) " title="{}, {:.1f} µs">{:.0f}%)",
                     98 - 35 * std::clamp(regret / 0.3, 0.0, 1.0), escaped(choice.kernel), choice.time(), 100 * regret);
}

template <class Cell>
std::string heat_map(std::string_view title, const std::vector<Row>& rows, const Cell& cell) {
  std::set<int64_t> sizes;
  for (const Row& row : rows) {
    for (const Point* point : row) sizes.insert(point->size);
  }
  std::string html = fmt::format(R"(<table class="map"><thead><tr><th>{}, by {})", title, escaped(rows[0][0]->axis));
  for (const int64_t size : sizes) html += fmt::format("<th>{}", size);
  html += "<tbody>";
  for (const Row& row : rows) {
    html += "\n<tr><th>" + escaped(row.front()->walk);
    for (const int64_t size : sizes) {
      const auto found = std::ranges::find(row, size, &Point::size);
      html += found == row.end() ? "<td>" : cell(**found);
    }
  }
  return html + "</table>\n";
}

std::string sweep_section(const std::string& title, const std::vector<Row>& rows, const TuningTable* table) {
  std::string html = fmt::format("<details><summary>{}</summary>", escaped(title));
  html += heat_map("Winner", rows, winner_cell);
  html += heat_map("Regret of the cost model", rows, [](const Point& at) { return regret_cell(at, at.by_default()); });
  html += heat_map("Regret of the table", rows, [&](const Point& at) { return regret_cell(at, chosen(table, at)); });
  html += R"(<div class="charts">)";
  for (const Row& row : rows) {
    Profile profile{.walk = row.front()->walk, .axis = row.front()->axis};
    std::vector<Curve> curves = {{"default"}, {"tuned"}};
    for (const Point* point : row) {
      profile.sizes.push_back(point->size);
      curves[0].microseconds.push_back(point->by_default().time());
      curves[1].microseconds.push_back(chosen(table, *point).time());
    }
    if (row.size() > 1) html += chart(profile, curves) + '\n';
  }
  return html + "</div></details>\n";
}

std::string cliff_section(const std::vector<Profile>& profiles) {
  if (profiles.empty()) return "<p>These logs hold no search for cliffs on this device.\n";
  std::string list;
  std::string charts;
  size_t count = 0;
  for (const Profile& profile : profiles) {
    for (const Cliff& cliff : profile.cliffs) list += "<li>" + escaped(profile.describe(cliff));
    count += profile.cliffs.size();
    charts += chart(profile, {{"tuned", profile.microseconds}}) + '\n';
  }
  return fmt::format(R"(<details{}><summary>Cliffs: {} in {} walks</summary><ul class="cliff">{}</ul>)"
                     R"(<div class="charts">{}</div></details>)",
                     count > 0 ? " open" : "", count, profiles.size(), list, charts);
}

std::string summary(std::span<const Evaluation> evaluations) {
  std::string html =
      "<table><tr><th>Device<th>Family<th>Points<th>Share of best, untuned<th>Tuned<th>Held out<th>Worst "
      "regret<th>Gain";
  for (const Evaluation& one : evaluations) {
    html += fmt::format("\n<tr><th>{}<td>{}<td>{}<td>{:.1f}%<td>{:.1f}%<td>{}<td>{:.1f}%<td>{:.3f}×",
                        escaped(one.stamp.device), escaped(one.stamp.family), one.points,
                        100 * one.untuned.share_of_best, 100 * one.in_sample.share_of_best,
                        one.held_out ? fmt::format("{:.1f}%", 100 * one.held_out->share_of_best) : "–",
                        100 * one.in_sample.worst_regret, one.in_sample.gain);
  }
  return html + "</table>\n";
}

}  // namespace

std::string html_report(std::span<const Log> devices, std::span<const TuningTable> tables) {
  std::string html = std::string(kHead) + summary(evaluate(devices, tables));
  for (const Log& device : devices) {
    html += fmt::format("<h2>{}</h2>\n", escaped(device.stamp.device)) + cliff_section(device.profiles);
    std::map<std::string, std::vector<Row>> sections;
    for (const Point& point : device.points) {
      std::vector<Row>& rows = sections[Region{point.problem.op, point.problem.row_kind}.str()];
      if (rows.empty() || rows.back().front()->walk != point.walk) rows.emplace_back();
      rows.back().push_back(&point);
    }
    for (const auto& [title, rows] : sections)
      html += sweep_section(title, rows, table_of(tables, device.stamp.family));
  }
  return html;
}

}  // namespace temper::tune
