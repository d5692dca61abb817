#include "interpreter.hpp"

#include <nanobind/stl/string.h>

#include <string>

namespace perclock::internal {
namespace {

std::string described(const nb::python_error& error) {
  return nb::cast<std::string>(
      nb::module_::import_("perclock._errors").attr("describe")(error.value()));
}

}  // namespace

PythonFailure::PythonFailure(nb::python_error error)
    : std::runtime_error(described(error)),
      error_(std::make_shared<nb::python_error>(std::move(error))) {}

void throw_failure(nb::python_error error) {
  const auto shortage = nb::cast<std::string>(
      nb::module_::import_("perclock._errors").attr("shortage_behind")(error.value()));
  if (shortage == "memory") throw Marked<PythonFailure, LackOfMemory>(std::move(error));
  if (shortage == "space") throw Marked<PythonFailure, LackOfSpace>(std::move(error));
  throw PythonFailure(std::move(error));
}

void PythonFailure::restore() const { nb::python_error(*error_).restore(); }

bool Interpreter::stop_requested() {
  const nb::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() == 0) return false;
  keep(std::make_exception_ptr(PythonFailure(nb::python_error())));
  return true;
}

}  // namespace perclock::internal
