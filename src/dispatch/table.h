#pragma once

// A tuning table: which kernel runs which problems on one family of devices. docs/tuning.md has the format.

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ops/op.h"

namespace temper {

// Rows, sequence_rows, kv_length and threads fall in one bucket an octave. Other sizes fall in four, since the best
// tile depends on how they divide.
bool is_step_axis(std::string_view axis);

struct SizeRange {
  std::string axis;
  int64_t low = 0;
  int64_t high = 0;  // Included.

  SizeRange whole_buckets() const;
  auto operator<=>(const SizeRange&) const = default;
};

// A box of problems: `linear decode Q4_K rows=9..32 outputs=4096 inputs=4096`. What describe() prints is one too.
struct Region {
  std::string op;
  RowKind row_kind = RowKind::Prompt;
  std::string traits;
  std::vector<SizeRange> sizes;

  static Region parse(std::string_view text);
  std::string str() const;
  Region whole_buckets() const;
  Problem largest_problem() const;  // Refers to this region.
  bool operator==(const Region&) const = default;
  bool operator<(const Region& other) const;  // Xcode 15 has no <=> for vectors.
};

// A Choice by name, tied to no device.
struct NamedChoice {
  std::string family;
  std::vector<std::pair<std::string, int>> parameters;

  static NamedChoice parse(std::string_view text);  // What Choice::str() prints.
  std::string str() const;
  bool operator==(const NamedChoice&) const = default;
};

class TuningTable {
 public:
  struct Row {
    Region region;
    NamedChoice choice;
    int version = 1;  // Of the kernel family, when it was timed.
  };

  static constexpr int kFormatVersion = 1;

  // Throws if the family is no plain name, or if two rows share a bucket.
  TuningTable(std::string family, std::vector<Row> rows);
  static TuningTable parse(std::string_view text);  // An error names the line.
  std::string str() const;

  const std::string& family() const { return family_; }
  const std::vector<Row>& rows() const { return rows_; }
  // One hash and one probe. Null if no row covers the problem.
  const Row* find(std::string_view op, RowKind row_kind, const Problem& problem) const;

 private:
  void index(size_t row, Problem& corner, size_t axis);

  std::string family_;
  std::vector<Row> rows_;
  // By a hash of each bucket that a row covers. A collision would cost only speed: the choice must still be legal.
  std::unordered_map<uint64_t, size_t> buckets_;
};

// The file of tuning/tables for this family, as it was at build time. Empty if there is none.
std::string_view built_in_table_text(std::string_view family);

}  // namespace temper
