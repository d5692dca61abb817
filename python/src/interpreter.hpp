#pragma once

// The engine calls Python without holding the GIL, and knows nothing of Python's exceptions.

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <stdexcept>
#include <utility>

#include "base/errors.hpp"

namespace perclock::internal {

namespace nb = nanobind;

/// Carries a Python exception through the engine. Its message is one line.
class PythonFailure : public std::runtime_error {
 public:
  explicit PythonFailure(nb::python_error error);

  /// Makes it the interpreter's current exception again.
  void restore() const;

  /// Needs the GIL.
  bool matches(nb::handle type) const { return error_->matches(type); }

 private:
  std::shared_ptr<nb::python_error> error_;
};

/// One line about a Python exception.
std::string describe(nb::handle exception);

/// Throws an Error, which is marked if memory or a disk ran out behind the Python exception.
template <class Error, class Argument>
[[noreturn]] void throw_marked(nb::handle exception, Argument&& argument) {
  const nb::str shortage(
      nb::module_::import_("perclock._errors").attr("shortage_behind")(exception));
  const std::string_view name = shortage.c_str();
  if (name == "memory") throw Marked<Error, LackOfMemory>(std::forward<Argument>(argument));
  if (name == "space") throw Marked<Error, LackOfSpace>(std::forward<Argument>(argument));
  throw Error(std::forward<Argument>(argument));
}

/// Shares a value whose destructor needs the GIL.
template <class T>
std::shared_ptr<T> shared_with_python(T value) {
  return {new T(std::move(value)), [](T* held) {
            const nb::gil_scoped_acquire lock;
            delete held;
          }};
}

/// Makes one run's calls into Python. It must outlive the run.
class Interpreter {
 public:
  /// Runs `action` with the GIL held. An error becomes a PythonFailure. A request to exit, such as
  /// KeyboardInterrupt, is saved and interrupts the run.
  template <class Action>
  auto operator()(const Action& action) {
    const nb::gil_scoped_acquire lock;
    try {
      return action();
    } catch (nb::python_error& error) {
      if (error.matches(PyExc_Exception)) throw_marked<PythonFailure>(error.value(), error);
      keep(std::make_exception_ptr(PythonFailure(std::move(error))));
      throw Interrupted();
    }
  }

  /// Runs Python's signal handlers, and saves any exception that they raise.
  bool stop_requested();

  /// Saves the exception that ended the run. Only the first is kept.
  void keep(const std::exception_ptr& failure) {
    if (!failure_) failure_ = failure;
  }

  std::exception_ptr failure() const { return failure_; }

 private:
  std::exception_ptr failure_;
};

}  // namespace perclock::internal
