#include "bench/workloads/catalog.hpp"

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/format.hpp"
#include "base/names.hpp"
#include "base/text.hpp"
#include "bench/workloads/extensions.hpp"
#include "bench/workloads/gemm/gemm.hpp"
#include "bench/workloads/memory/memory.hpp"
#include "bench/workloads/spec.hpp"
#include "bench/workloads/spin/spin.hpp"
#include "bench/workloads/user/plugin.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

std::string distinguishing_terms(const Recipe& recipe, std::span<const Recipe> all) {
  const std::string& kind = recipe.terms.front();
  const auto sets_apart = [&](const std::string& term) {
    return std::ranges::any_of(all, [&](const Recipe& other) {
      const bool comparable = term == kind || other.terms.front() == kind;
      return comparable && std::ranges::count(other.terms, term) == 0;
    });
  };
  std::vector<std::string> terms;
  std::ranges::copy_if(recipe.terms, std::back_inserter(terms), sets_apart);
  return terms.empty() ? kind : joined(terms, ",");
}

std::string without_operands(std::vector<std::string> terms) {
  std::erase_if(terms, [](const std::string& term) {
    return chooses_operands(term.substr(0, term.find('=')));
  });
  return joined(terms, ",");
}

}  // namespace

std::vector<WorkloadKind> workload_kinds() {
  std::vector<WorkloadKind> kinds{
      {"gemm",
       "dtype=bf16|f16|tf32|f32|f64|e4m3|int8  shape=MxNxK|N  layout=nt|nn|tn|tt\n"
       "accumulate=f32|f16  algo=RANK|CONFIG  workspace=32MiB  operands=|a=|b=KIND\n"
       "scaling=row|block|mxfp8|nvfp4  scales=KIND",
       gemm_recipe, "algo", gemm_algorithms},
      {"grouped",
       "groups=8 or rows=M1:M2:...  variant=loop|single\n"
       "and gemm's keys; shape is that of one group",
       grouped_recipe},
      {"read", "bytes=1GB  dtype=TYPE  operands=KIND", read_memory_recipe},
      {"copy", "bytes=1GB  dtype=TYPE  operands=KIND", copy_memory_recipe},
      {"spin", "steps=N", spin_recipe}};
  std::ranges::copy(added_workload_kinds(), std::back_inserter(kinds));
  kinds.push_back(
      {"so", "path=LIBRARY  operands=KIND, and the plug-in's own keys (see perclock/plugin.h)",
       plugin_recipe});
  kinds.push_back(
      {"py", "file=SCRIPT  fn=FUNCTION  operands=KIND, and the function's own arguments"});
  return kinds;
}

WorkloadKind find_workload_kind(std::string_view name) {
  std::vector<std::string_view> known;
  for (const WorkloadKind& kind : workload_kinds()) {
    if (kind.name == lowercase(name)) return kind;
    known.push_back(kind.name);
  }
  throw InputError(unknown_choice("workload", name, known));
}

Recipe read_recipe(std::string_view text, const RecipeTarget& target,
                   const ScriptLoader& load_script) {
  const Spec spec(text);
  const WorkloadKind kind = find_workload_kind(spec.kind());
  Recipe recipe = kind.name == "py" ? script_recipe(spec, load_script) : kind.read(spec, target);
  recipe.name = spec.name();
  return recipe;
}

std::unique_ptr<Workload> build_workload(const Recipe& recipe, BufferPool& pool) {
  const std::string text = joined(recipe.terms, ",");
  try {
    return recipe.build(pool, {.workload = text, .code_id = without_operands(recipe.terms)});
  } catch (const InputError& error) {
    rethrow_for(text, error);
  } catch (const DeviceError& error) {
    rethrow_for(text, error);
  }
}

std::vector<std::string> case_names(std::span<const Recipe> recipes) {
  std::set<std::string> taken;
  for (const Recipe& recipe : recipes) {
    if (recipe.name && !taken.insert(*recipe.name).second) {
      throw InputError(formatted("two cases are named \"{}\"", *recipe.name));
    }
  }
  std::vector<std::string> result;
  for (const Recipe& recipe : recipes) {
    const std::string stem = recipe.name.value_or(distinguishing_terms(recipe, recipes));
    std::string name = stem;
    for (int number = 2; !recipe.name && !taken.insert(name).second; ++number) {
      name = formatted("{} #{}", stem, number);
    }
    result.push_back(name);
  }
  return result;
}

}  // namespace perclock::internal
