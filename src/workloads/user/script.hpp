#pragma once

#include <functional>
#include <map>
#include <string>

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"
#include "workloads/user/callable.hpp"

namespace perclock::internal {

/// Runs a Python file, and calls one of its functions to get a case. Only Python can supply this.
using ScriptLoader =
    std::function<Callable(const std::string& file, const std::string& function,
                           const std::map<std::string, std::string>& arguments, DeviceKind device)>;

/// `py,file=bench.py,fn=make,...`
Recipe script_recipe(const Spec& spec, const ScriptLoader& load);

}  // namespace perclock::internal
