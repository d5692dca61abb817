#include "interpreter.hpp"

#include <nanobind/stl/string.h>

#include <string>

namespace perclock::internal {

std::string describe(nb::handle exception) {
  return nb::cast<std::string>(
      nb::module_::import_("perclock._errors").attr("describe")(exception));
}

PythonFailure::PythonFailure(nb::python_error error)
    : std::runtime_error(describe(error.value())),
      error_(std::make_shared<nb::python_error>(std::move(error))) {}

void PythonFailure::restore() const { nb::python_error(*error_).restore(); }

bool Interpreter::stop_requested() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() == 0) return false;
  keep(std::make_exception_ptr(PythonFailure(nb::python_error())));
  return true;
}

}  // namespace perclock::internal
