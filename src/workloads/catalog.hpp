#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/environment.hpp"
#include "workloads/recipe.hpp"
#include "workloads/user/script.hpp"

namespace perclock::internal {

/// Reads `kind,key=value,...`. No device is opened, so a mistake is refused (InputError) before any
/// work.
Recipe read_recipe(std::string_view text, const RecipeTarget& target,
                   const ScriptLoader& load_script = {});

/// Errors name the workload.
std::unique_ptr<Workload> build_workload(const Recipe& recipe, Workshop& workshop);

/// A distinct name for each case: its `name=`, or else the terms that set it apart from the others.
std::vector<std::string> case_names(std::span<const Recipe> recipes);

}  // namespace perclock::internal
