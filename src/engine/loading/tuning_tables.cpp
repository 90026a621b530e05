#include "engine/loading/tuning_tables.h"

#include "core/log.h"
#include "files/file_io.h"

namespace temper {

void add_tuning_tables(TunedSelector& selector, const std::string& family, const DeviceChoice& choice) {
  const std::string path = choice.names_table() ? choice.tuning : user_table_path(family);
  if (choice.names_table() || (choice.tuning == "auto" && path_exists(path))) {
    try {
      selector.add_user_table(path, read_text_file(path, kMaxTableBytes));
    } catch (const Error& error) {
      log_warning("a tuning table is set aside: {}", error.what());
    }
  }
  if (choice.tuning != "off") selector.add_built_in_table();
}

}  // namespace temper
