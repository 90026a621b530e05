#include "backends/metal/objc.h"

#include "core/error.h"

namespace temper::metal {

MessageBase::MessageBase(Runtime& runtime, const char* name, const std::type_info& signature)
    : sender_(runtime.sender(name, signature)),
      responds_(runtime.sender("respondsToSelector:", typeid(bool(Sel)))),
      name_(name) {}

bool MessageBase::understood_by(Id receiver) const {
  return reinterpret_cast<bool (*)(Id, Sel, Sel)>(responds_.function)(receiver, responds_.selector, sender_.selector);
}

void MessageBase::check_once(Id receiver) const {
  if (checked_) return;
  require(understood_by(receiver), "this system's Metal does not answer '{}'; Temper needs macOS 13 or later", name_);
  checked_ = true;
}

}  // namespace temper::metal
