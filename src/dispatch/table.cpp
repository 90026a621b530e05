#include "dispatch/table.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <tuple>

namespace temper {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 48;
constexpr size_t kMaxAxes = 8;
constexpr size_t kMaxBuckets = 1 << 18;

// The low bits that the sizes of one bucket may differ in, counted from the size before its first.
int64_t bucket_mask(std::string_view axis, int64_t size) {
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(size - 1)));
  return (int64_t{1} << std::clamp(bits - (is_step_axis(axis) ? 1 : 3), 0, 62)) - 1;
}

int64_t bucket_top(std::string_view axis, int64_t size) { return ((size - 1) | bucket_mask(axis, size)) + 1; }

uint64_t hash_of(std::string_view op, RowKind row_kind, const Problem& problem) {
  const std::hash<std::string_view> hash_text;
  uint64_t hash = hash_text(op) + 3 * hash_text(problem.traits) + static_cast<uint64_t>(row_kind);
  for (const auto& [axis, size] : problem.sizes) {
    hash = (std::rotl(hash, 29) + bucket_top(axis, size)) * 0x9E3779B97F4A7C15U;
  }
  return hash;
}

// Removes and returns the text before the first separator, or all of it.
std::string_view take(std::string_view& text, std::string_view separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + separator.size()));
  return head;
}

template <class T>
T number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc{} && end == text.data() + text.size(), "a number is malformed");
  return value;
}

bool is_name(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

TuningTable::Row parse_row(std::string_view line) {
  const std::string_view region = take(line, " -> ");
  const size_t version_at = line.rfind(" v");
  require(version_at != std::string_view::npos, "a row must read PROBLEMS -> KERNEL vVERSION");
  return {Region::parse(region), NamedChoice::parse(line.substr(0, version_at)),
          number<int>(line.substr(version_at + 2))};
}

}  // namespace

bool is_step_axis(std::string_view axis) {
  return axis == "rows" || axis == "sequence_rows" || axis == "kv_length" || axis == "threads";
}

SizeRange SizeRange::whole_buckets() const {
  return {axis, ((low - 1) & ~bucket_mask(axis, low)) + 1, bucket_top(axis, high)};
}

Region Region::parse(std::string_view text) {
  require(std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }), "a problem must be plain text");
  Region region{.op = std::string(take(text, " "))};
  require(is_name(region.op), "an operator's name is malformed");
  const std::string_view kind = take(text, " ");
  require(kind == "decode" || kind == "prompt", "'decode' or 'prompt' must follow the operator");
  region.row_kind = kind == "decode" ? RowKind::Decode : RowKind::Prompt;
  while (!text.empty()) {
    std::string_view word = take(text, " ");
    require(word != "->", "a problem cannot hold '->', which ends it in a table");
    if (word.empty()) continue;
    if (word.find('=') == std::string_view::npos) {
      region.traits += fmt::format("{}{}", region.traits.empty() ? "" : " ", word);
      continue;
    }
    SizeRange range{.axis = std::string(take(word, "=")), .low = number<int64_t>(take(word, ".."))};
    range.high = word.empty() ? range.low : number<int64_t>(word);
    require(is_name(range.axis), "a size's name is malformed");
    require(1 <= range.low && range.low <= range.high && range.high <= kMaxSize, "{} is out of range", range.axis);
    require(region.sizes.size() < kMaxAxes, "a problem has at most {} sizes", kMaxAxes);
    region.sizes.push_back(std::move(range));
  }
  return region;
}

bool Region::operator<(const Region& other) const {
  return std::tie(op, row_kind, traits, sizes) < std::tie(other.op, other.row_kind, other.traits, other.sizes);
}

std::string Region::str() const {
  std::string text = fmt::format("{} {}", op, row_kind == RowKind::Decode ? "decode" : "prompt");
  if (!traits.empty()) text += ' ' + traits;
  for (const auto& [axis, low, high] : sizes) {
    text += low == high ? fmt::format(" {}={}", axis, low) : fmt::format(" {}={}..{}", axis, low, high);
  }
  return text;
}

Region Region::whole_buckets() const {
  Region wider = *this;
  for (SizeRange& range : wider.sizes) range = range.whole_buckets();
  return wider;
}

Problem Region::largest_problem() const {
  Problem problem{.traits = traits};
  for (const SizeRange& range : sizes) problem.sizes.emplace_back(range.axis, range.high);
  return problem;
}

NamedChoice NamedChoice::parse(std::string_view text) {
  NamedChoice choice{.family = std::string(take(text, "("))};
  require(is_name(choice.family) && text.ends_with(')'), "a kernel must read NAME(PARAMETER=VALUE, ...)");
  text.remove_suffix(1);
  while (!text.empty()) {
    std::string_view setting = take(text, ", ");
    const std::string_view name = take(setting, "=");
    require(is_name(name), "a parameter's name is malformed");
    choice.parameters.emplace_back(name, number<int>(setting));
  }
  return choice;
}

std::string NamedChoice::str() const {
  std::string list;
  for (const auto& [name, value] : parameters) list += fmt::format("{}{}={}", list.empty() ? "" : ", ", name, value);
  return fmt::format("{}({})", family, list);
}

TuningTable::TuningTable(std::string family, std::vector<Row> rows)
    : family_(std::move(family)), rows_(std::move(rows)) {
  require(is_name(family_), "a family's name may hold only letters, digits and underscores");
  for (size_t row = 0; row < rows_.size(); ++row) {
    Problem corner = rows_[row].region.largest_problem();
    index(row, corner, 0);
  }
}

void TuningTable::index(size_t row, Problem& corner, size_t axis) {
  const Region& region = rows_[row].region;
  if (axis == region.sizes.size()) {
    require(buckets_.size() < kMaxBuckets, "the rows cover more than {} buckets", kMaxBuckets);
    if (!buckets_.emplace(hash_of(region.op, region.row_kind, corner), row).second) {
      fail("the row for {} overlaps an earlier one", region.str());
    }
    return;
  }
  const SizeRange& range = region.sizes[axis];
  for (int64_t size = range.low; size <= range.high; size = bucket_top(range.axis, size) + 1) {
    corner.sizes[axis].second = size;
    index(row, corner, axis + 1);
  }
}

TuningTable TuningTable::parse(std::string_view text) {
  std::string family;
  std::vector<Row> rows;
  int line_number = 1;
  const auto take_line = [&] {
    const std::string_view line = take(text, "\n");
    return line.substr(0, line.find_last_not_of(" \t\r") + 1);
  };
  try {
    std::string_view head = take_line();
    require(take(head, " ") == "temper-table", "this is not a tuning table");
    const int version = number<int>(take(head, " "));
    require(version == kFormatVersion, "the format's version is {}; this build reads {}", version, kFormatVersion);
    family = head;
    while (!text.empty()) {
      ++line_number;
      const std::string_view line = take_line();
      if (!line.empty() && !line.starts_with('#')) rows.push_back(parse_row(line));
    }
  } catch (const Error& error) {
    fail("line {}: {}", line_number, error.what());
  }
  return {std::move(family), std::move(rows)};
}

std::string TuningTable::str() const {
  std::string text = fmt::format("temper-table {} {}\n# Written by `temper tune`.\n", kFormatVersion, family_);
  for (const Row& row : rows_) text += fmt::format("{} -> {} v{}\n", row.region.str(), row.choice.str(), row.version);
  return text;
}

const TuningTable::Row* TuningTable::find(std::string_view op, RowKind row_kind, const Problem& problem) const {
  const auto found = buckets_.find(hash_of(op, row_kind, problem));
  return found == buckets_.end() ? nullptr : &rows_[found->second];
}

}  // namespace temper
