#pragma once

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `so,path=kernel.so,...`: a user's kernel behind perclock/plugin.h.
Recipe plugin_recipe(const Spec& spec);

}  // namespace perclock::internal
