#include "workloads/catalog.hpp"

#include <algorithm>
#include <set>

#include "core/format.hpp"
#include "core/names.hpp"
#include "core/text.hpp"
#include "perclock/error.hpp"
#include "workloads/gemm/gemm.hpp"
#include "workloads/gemm/lossless_gemm.hpp"
#include "workloads/gemm/nvfp4_gemm.hpp"
#include "workloads/memory/memory.hpp"
#include "workloads/probes/mma.hpp"
#include "workloads/quantize/quantize.hpp"
#include "workloads/spec.hpp"
#include "workloads/spin/spin.hpp"
#include "workloads/user/plugin.hpp"

namespace perclock::internal {
namespace {

enum class Kind : std::uint8_t {
  gemm,
  grouped,
  read,
  copy,
  spin,
  mma,
  quantize,
  nvfp4,
  lossless,
  so,
  py
};
constexpr auto names(Kind /*tag*/) {
  return name_list("gemm", "grouped", "read", "copy", "spin", "mma", "quantize", "nvfp4",
                   "lossless", "so", "py");
}

Recipe recipe_of(const Spec& spec, const RecipeTarget& target, const ScriptLoader& load_script) {
  const DeviceKind device = target.kind;
  switch (parse_name<Kind>("workload", spec.kind())) {
    case Kind::gemm: return gemm_recipe(spec, target);
    case Kind::grouped: return grouped_recipe(spec, target);
    case Kind::read: return read_memory_recipe(spec, device);
    case Kind::copy: return copy_memory_recipe(spec, device);
    case Kind::mma: return mma_recipe(spec, device);
    case Kind::quantize: return quantize_recipe(spec, device);
    case Kind::nvfp4: return nvfp4_recipe(spec, device);
    case Kind::lossless: return lossless_recipe(spec, device);
    case Kind::so: return plugin_recipe(spec);
    case Kind::py: return script_recipe(spec, load_script);
    case Kind::spin: break;
  }
  return spin_recipe(spec);
}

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

Recipe read_recipe(std::string_view text, const RecipeTarget& target,
                   const ScriptLoader& load_script) {
  const Spec spec(text);
  Recipe recipe = recipe_of(spec, target, load_script);
  recipe.name = spec.name();
  return recipe;
}

std::unique_ptr<Workload> build_workload(const Recipe& recipe, Workshop& workshop) {
  const std::string text = joined(recipe.terms, ",");
  try {
    return recipe.build(workshop, {.workload = text, .code_id = without_operands(recipe.terms)});
  } catch (const InputError& error) {
    throw InputError(text + ": " + error.what());
  } catch (const DeviceError& error) {
    throw DeviceError(text + ": " + error.what());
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
