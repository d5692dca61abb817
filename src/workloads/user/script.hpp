#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"
#include "workloads/user/callable.hpp"

namespace perclock::internal {

/// Runs a Python file, and calls one of its functions to get a case. Only Python can supply this.
using ScriptLoader =
    std::function<Callable(const std::string& file, const std::string& function,
                           const std::map<std::string, std::string>& arguments, DeviceKind device)>;

/// Whether a workload's kind is `py`, however unsound the rest of it.
bool is_script(std::string_view workload);

/// `py,file=bench.py,fn=make,...`
Recipe script_recipe(const Spec& spec, const ScriptLoader& load);

}  // namespace perclock::internal
