#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

// The parts of temper._native. A temper::Error that one of them throws becomes the exception of its status.
namespace temper::python {

namespace nb = nanobind;

// nb::gil_scoped_release, but safe on a daemon thread. An interpreter that is exiting ends such a thread by unwinding
// its stack when it asks for the GIL, which would abort the process. It sleeps instead, as it does from Python 3.14 on.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) ::pause();
    }
  }

 private:
  PyThreadState* state_;
};

void bind_model(nb::module_& module);
void bind_ops(nb::module_& module);

}  // namespace temper::python
