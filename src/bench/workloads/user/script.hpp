#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"
#include "bench/workloads/user/callable.hpp"

namespace perclock::internal {

/// Runs a Python file, and calls one of its functions to get a case. Only Python can supply this.
using ScriptLoader =
    std::function<Callable(const std::string& file, const std::string& function,
                           const std::map<std::string, std::string>& arguments, DeviceKind device)>;

/// Whether a workload's kind is `py`, even if the rest of it is invalid.
bool is_script(std::string_view workload);

/// `py,file=bench.py,fn=make,...`
Recipe script_recipe(const Spec& spec, const ScriptLoader& load);

/// Returns the path of a file that can be read, or throws InputError with the cause alone.
std::string existing_file(const std::string& path);

/// XXH3-64 of such a file's bytes.
std::string fingerprint_of_file(const std::string& path);

}  // namespace perclock::internal
