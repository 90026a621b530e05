#include "backends/metal/api.h"

#include "core/error.h"

namespace temper::metal {

Ref Api::create(const char* class_name) const {
  const Id type = runtime->find_class(class_name);
  require(type != nullptr, "this system's Metal has no class {}", class_name);
  return own(init(alloc(type)));
}

Id Api::string(const char* text) const {
  return string_with(runtime->find_class("NSString"), text, kUTF8StringEncoding);
}

std::string Api::text(Id string) const { return string ? utf8_string(string) : ""; }

std::string Api::cause(Id error_or_null) const {
  return error_or_null ? text(localized_description(error_or_null)) : "no cause was given";
}

}  // namespace temper::metal
