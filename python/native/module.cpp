#include "bindings.h"
#include "temper/temper.hpp"

namespace temper::python {
namespace {

const char* exception_name(temper_status status) {
  if (status == TEMPER_INVALID_ARGUMENT) return "InvalidArgument";
  return status == TEMPER_OUT_OF_MEMORY ? "OutOfMemory" : "Error";
}

void translate(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("temper._errors").attr(exception_name(error.status()));
    PyErr_SetString(type.ptr(), error.what());
  }
}

}  // namespace
}  // namespace temper::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace temper::python;
  nb::set_leak_warnings(false);  // What a daemon thread holds at exit is no leak of ours.
  nb::register_exception_translator(translate);
  bind_model(module);
  module.def("version", temper_version);
  module.def("set_log_level", [](temper_log_level level) { temper::check(temper_set_log_level(level)); });
  bind_ops(module);
}
