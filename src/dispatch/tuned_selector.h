#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dispatch/selector.h"
#include "dispatch/table.h"

namespace temper {

// Asks its tables in the order that they were added, then the cost model. A row counts only if this build has its
// kernel, at its version, and calls the configuration legal for the operator: a table can change speed, and no more.
class TunedSelector final : public Selector {
 public:
  // A CPU gives its threads, and then a row for that many comes before one that names no number.
  explicit TunedSelector(std::string device_family, int threads = 0)
      : family_(std::move(device_family)), threads_(threads) {}

  // A table that is damaged, or for another family, is set aside with a warning. So is a row that cannot be used.
  void add_user_table(const std::string& path, std::string_view text);
  void add_built_in_table();

  std::optional<Selection> select(const Op& op, Families families) override;

 private:
  struct Source {
    TuningTable table;
    std::string_view name;
    std::string path;  // Empty for the built-in table.
    bool warned = false;
  };

  std::string family_;
  int threads_;
  std::vector<Source> sources_;
};

}  // namespace temper
