#pragma once

#include <exception>

namespace perclock::internal {

/// Unwinds a run that was asked to stop, as far as the code that keeps what it measured.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

}  // namespace perclock::internal
