#pragma once

#include <nanobind/nanobind.h>

// The parts of temper._native. A temper::Error that one of them throws becomes the exception of its status.
namespace temper::python {

namespace nb = nanobind;

}  // namespace temper::python
