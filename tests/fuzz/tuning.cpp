// A tuning table ("table"), or sweep logs ("log", "other log") and all that is made of them.

#include "fuzz/harness.h"
#include "tuner/pool.h"
#include "tuner/report.h"

namespace temper::fuzz {
namespace {

// It must read back what it writes, and find each of its rows.
void check_table(const TuningTable& table) {
  TEMPER_ASSERT(attempt([&] { TEMPER_ASSERT(TuningTable::parse(table.str()).rows().size() == table.rows().size()); }));
  for (const TuningTable::Row& row : table.rows()) {
    TEMPER_ASSERT(table.find(row.region.op, row.region.row_kind, row.region.largest_problem()) == &row);
  }
}

}  // namespace

void run(const Input& input) {
  std::vector<TuningTable> given;
  if (!input["table"].empty()) check_table(given.emplace_back(TuningTable::parse(input["table"])));

  std::vector<tune::Log> logs;
  for (const std::string_view name : {"log", "other log"}) {
    if (!input[name].empty()) logs.push_back(tune::parse_log(input[name], name));
  }
  std::vector<std::string> notes;
  logs = tune::usable_logs(logs, notes);
  const std::vector<TuningTable> pooled = tune::pool(logs, tune::Defaults::Keep);
  for (const TuningTable& table : pooled) check_table(table);
  tune::html_report(logs, given.empty() ? pooled : given);
}

}  // namespace temper::fuzz
