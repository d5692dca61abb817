#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/model/environment.hpp"
#include "bench/workloads/recipe.hpp"
#include "bench/workloads/user/script.hpp"

namespace perclock::internal {

/// What the first word of a workload string can be.
struct WorkloadKind {
  std::string_view name;
  std::string_view help;  ///< its keys, as --help lists them
  Recipe (*read)(const Spec&, const RecipeTarget&) = nullptr;

  /// For `tune`: the key that chooses among its implementations, and that key's values.
  std::string_view tuned_key = {};
  std::vector<std::string> (*candidates)(const Spec&, const RecipeTarget&) = nullptr;
};

/// The core workloads, and then those that the tools add.
std::vector<WorkloadKind> workload_kinds();

/// Ignores case. Throws InputError.
WorkloadKind find_workload_kind(std::string_view name);

/// Reads `kind,key=value,...`. No device is opened, so a mistake is refused (InputError) before any
/// work.
Recipe read_recipe(std::string_view text, const RecipeTarget& target,
                   const ScriptLoader& load_script = {});

/// Errors name the workload.
std::unique_ptr<Workload> build_workload(const Recipe& recipe, BufferPool& pool);

/// A distinct name for each case: its `name=`, or else the terms that set it apart from the others.
std::vector<std::string> case_names(std::span<const Recipe> recipes);

}  // namespace perclock::internal
