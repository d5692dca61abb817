#pragma once

#include "bench/workloads/user/callable.hpp"
#include "bench/workloads/user/script.hpp"
#include "interpreter.hpp"

namespace perclock::internal {

// Both need the GIL. What they return acquires it for itself.

/// Reads a perclock._bench.case.Prepared.
Callable callable_of(nb::handle prepared, Interpreter& python);

/// `load(file, function, arguments, on_host)` must return a Prepared.
ScriptLoader script_loader(nb::handle load, Interpreter& python);

}  // namespace perclock::internal
