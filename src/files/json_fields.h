#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "files/json.h"

namespace temper {

// The member of an object, or null if it is absent or null.
const Json* find_member(const Json& object, std::string_view name);
// The same as a value: null if it is absent, or if `object` is no object.
const Json& member(const Json& object, std::string_view name);

// Reads the members of an object, which must outlive it. A null counts as absent. A member of the wrong type, or an
// absent one that has no default, is an Error that gives its path.
class Fields {
 public:
  explicit Fields(const Json& object, std::string path = "");

  const Json* find(std::string_view name) const { return find_member(*object_, name); }
  bool boolean(std::string_view name, bool otherwise) const;
  double number(std::string_view name, double otherwise) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise, int64_t least = INT32_MIN,
                  int64_t most = INT32_MAX) const;
  std::string string(std::string_view name, std::optional<std::string_view> otherwise = {}) const;
  Fields object(std::string_view name) const;                // Empty if it is absent,
  std::vector<Fields> objects(std::string_view name) const;  // as is this list.

 private:
  std::string path_of(std::string_view name) const;
  void check(bool holds, std::string_view name, std::string_view expected) const;

  const Json* object_;
  std::string path_;
};

}  // namespace temper
