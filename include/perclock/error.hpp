#pragma once

#include <stdexcept>

#include "perclock/types.hpp"

namespace perclock {

// A message is one line that names the input, the cause and the way out.

/// The request was wrong: it would fail on any machine, or asks for what this device lacks.
class PERCLOCK_API InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The request was valid, but the device or its environment failed.
class PERCLOCK_API DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace perclock
