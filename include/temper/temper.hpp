// Temper's C++20 API. It is all inline over the C API, so it works with any compiler and standard library.
#pragma once

#include "temper/error.hpp"
#include "temper/model.hpp"
#include "temper/ops.hpp"
#include "temper/temper.h"
