#pragma once

#include <exception>
#include <string>

#include "perclock/error.hpp"

namespace perclock::internal {

/// Unwinds a run that was asked to stop, as far as the code that keeps what it measured.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

// Tags for an error of any class, which tell running out of a resource from other failures.
struct LackOfMemory {};
struct LackOfSpace {};  ///< on a disk

template <class Error, class Mark>
struct Marked : Error, Mark {
  using Error::Error;
};
using OutOfMemory = Marked<DeviceError, LackOfMemory>;

template <class Kind>
bool is_error_of(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const Kind&) {
    return true;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is of another kind
  }
  return false;
}

/// Throws the error again with its subject in front, and keeps its mark.
template <class Error>
[[noreturn]] void rethrow_for(const std::string& subject, const Error& error) {
  const std::string message = subject + ": " + error.what();
  if (dynamic_cast<const LackOfMemory*>(&error)) throw Marked<Error, LackOfMemory>(message);
  if (dynamic_cast<const LackOfSpace*>(&error)) throw Marked<Error, LackOfSpace>(message);
  throw Error(message);
}

}  // namespace perclock::internal
