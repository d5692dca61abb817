#pragma once

#include "crossing.hpp"
#include "workloads/user/callable.hpp"
#include "workloads/user/script.hpp"

namespace perclock::internal {

// Both need the interpreter's lock. What they return takes it for itself.

/// Reads a perclock._case.Prepared.
Callable callable_of(nb::handle prepared, Crossing& crossing);

/// `load(file, function, arguments, on_host)` must return a Prepared.
ScriptLoader script_loader(nb::handle load, Crossing& crossing);

}  // namespace perclock::internal
