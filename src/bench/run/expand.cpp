#include "bench/run/expand.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/workloads/catalog.hpp"
#include "bench/workloads/spec.hpp"
#include "bench/workloads/user/script.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t most_study_cases = 10'000;
constexpr std::string_view window_key = "window";

double parse_window_s(const Axis& axis, const std::string& text) {
  try {
    const double window_s = parse_seconds(text);
    if (window_s < 1e-4 || window_s > 60) throw InputError("expected from 0.1ms to 60s");
    return window_s;
  } catch (const InputError& error) {
    throw InputError(formatted("{}window={}: {}", axis.origin, text, error.what()));
  }
}

bool is_built_in(const Spec& spec) { return spec.kind() != "so" && spec.kind() != "py"; }

// The key that names the user's file.
std::string file_key(const Spec& spec) {
  if (is_built_in(spec)) return "";
  return spec.kind() == "so" ? "path" : "file";
}

// Text that a script is sure to read as that same string: a plain word, or else a Python literal.
std::string script_string(const std::string& text) {
  const bool is_plain = std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
                        text == trimmed(text) && text.find_first_of("'\"(#") == std::string::npos &&
                        lowercase(text) != "true" && lowercase(text) != "false";
  if (is_plain || names_file(text)) return text;
  std::string literal = "'";
  for (const unsigned char each : text) {
    const bool is_special = each == '\\' || each == '\'' || each < ' ';
    literal += is_special ? formatted("\\x{:02x}", each) : std::string(1, static_cast<char>(each));
  }
  return literal + "'";
}

// A value as the workload is given it. A built-in key has a type of its own, and so takes 1e6 for a
// count. The user's code has only the spelling to go by.
std::string spelling_for(const Spec& spec, const Axis& axis, std::size_t index) {
  const std::string& name = axis.values[index];
  if (axis.typed.empty() || is_built_in(spec) || axis.key == file_key(spec)) return name;
  const bool is_script = spec.kind() == "py";
  if (const auto* const text = std::get_if<std::string>(&axis.typed[index])) {
    const bool is_argument = is_script && axis.key != "fn" && !chooses_operands(axis.key);
    return is_argument ? script_string(*text) : name;
  }
  const auto* const number = std::get_if<double>(&axis.typed[index]);
  if (number == nullptr) return name;
  if (is_script && std::isinf(*number)) return *number > 0 ? "1e999" : "-1e999";
  if (is_script && std::isnan(*number)) {
    throw InputError(formatted("{}{}=nan: a script cannot be given nan; give it the string \"nan\"",
                               axis.origin, axis.key));
  }
  const std::string text = formatted("{}", *number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

// To a script 1, 1.0 and "1" are three values, which need three names.
void name_types_apart(Axis& axis, const std::vector<Spec>& workloads) {
  const auto script = std::ranges::find(workloads, "py", &Spec::kind);
  if (script == workloads.end()) return;
  std::map<std::string, int> uses;
  for (const std::string& value : axis.values) ++uses[value];
  for (std::size_t i = 0; i < axis.values.size(); ++i) {
    if (uses[axis.values[i]] > 1) axis.values[i] = spelling_for(*script, axis, i);
  }
}

// Keys and values as they will name cases: in lower case, wherever case means nothing.
Axis tidied(Axis axis, const std::vector<Spec>& workloads) {
  const bool for_callables = workloads.empty();
  axis.key = for_callables ? axis.key : lowercase(trimmed(axis.key));
  if (axis.values.empty()) throw InputError(formatted("{}{} has no values", axis.origin, axis.key));
  if (!for_callables && (axis.key == "name" || axis.key == workload_key)) {
    throw InputError(
        formatted("{}{} cannot be varied; give several workloads", axis.origin, axis.key));
  }
  const bool is_size = axis.key == "bytes" || axis.key == "workspace";
  for (std::string& value : axis.values) {
    if (!for_callables) value = trimmed(value);
    if (!for_callables && !is_size && std::ranges::all_of(workloads, is_built_in))
      value = folded(value);
    if (!for_callables && (value.empty() || value.find(',') != std::string::npos)) {
      throw InputError(formatted(
          "{}{}={}: {}", axis.origin, axis.key, value,
          value.empty() ? "a value is missing" : "a value cannot hold a comma; give a list"));
    }
  }
  name_types_apart(axis, workloads);
  for (std::set<std::string> seen; const std::string& value : axis.values) {
    if (!seen.insert(value).second) {
      throw InputError(formatted("{}{}={} is given twice", axis.origin, axis.key, value));
    }
  }
  return axis;
}

// Each one's name, or else the terms that set it apart.
std::vector<std::string> labels_of(const std::vector<Spec>& workloads) {
  const bool kinds_differ = std::ranges::all_of(workloads, [&](const Spec& each) {
    return std::ranges::count(workloads, each.kind(), &Spec::kind) == 1;
  });
  std::vector<Recipe> recipes;
  for (const Spec& spec : workloads) {
    recipes.push_back(
        {.name = spec.name(), .terms = kinds_differ ? std::vector{spec.kind()} : terms_of(spec)});
  }
  return case_names(recipes);
}

// `chosen` has the index of each axis's value.
std::string workload_with(const Spec& spec, const std::vector<Axis>& axes,
                          const std::vector<std::size_t>& chosen, const Design& design) {
  std::map<std::string, std::string> values = spec.values();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::string& key = axes[i].key;
    if (key != window_key && key != workload_key)
      values[key] = spelling_for(spec, axes[i], chosen[i]);
  }
  std::string text = spec.kind();
  for (const auto& [key, value] : values) {
    const std::size_t path_at = names_file(value) ? file_prefix.size() : 0;
    const bool is_path = key == file_key(spec) || (chooses_operands(key) && path_at > 0 &&
                                                   !value.substr(path_at).starts_with("~/"));
    text += formatted(
        ",{}={}", key,
        is_path ? value.substr(0, path_at) + (design.folder / value.substr(path_at)).string()
                : value);
  }
  return text;
}

std::string name_of(const std::vector<Factor>& factors, const std::vector<Axis>& axes) {
  std::vector<std::string> terms;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (axes[i].values.size() == 1 &&
        std::ranges::any_of(axes, [](const Axis& each) { return each.values.size() > 1; }))
      continue;
    terms.push_back(factors[i].key == workload_key ? factors[i].value
                                                   : factors[i].key + "=" + factors[i].value);
  }
  return joined(terms, ",");
}

// The last axis runs fastest.
std::vector<StudyCase> combinations(const Design& design, const std::vector<Spec>& workloads,
                                    const std::vector<Axis>& axes) {
  double count = 1;
  for (const Axis& axis : axes) count *= static_cast<double>(axis.values.size());
  if (count > most_study_cases) {
    throw InputError(formatted("{}an experiment has at most {} cases, and this has {:g}",
                               design.origin, most_study_cases, count));
  }
  std::vector<StudyCase> cases(static_cast<std::size_t>(count));
  for (std::size_t number = 0; StudyCase& each : cases) {
    std::size_t stride = cases.size();
    std::vector<std::size_t> chosen;
    for (const Axis& axis : axes) {
      stride /= axis.values.size();
      chosen.push_back(number / stride % axis.values.size());
      const std::string& value = axis.values[chosen.back()];
      each.factors.push_back({axis.key, value});
      if (axis.key == window_key) each.window_s = parse_window_s(axis, value);
    }
    each.name = name_of(each.factors, axes);
    if (!workloads.empty()) {
      each.workload =
          workload_with(workloads[number * workloads.size() / cases.size()], axes, chosen, design);
    }
    ++number;
  }
  return cases;
}

Known<std::vector<std::string>> resolved(const std::string& workload, const RecipeTarget& device) {
  try {
    return read_recipe(workload, device, [](const auto&...) { return Callable(); }).terms;
  } catch (const InputError& error) {
    return Unknown{error.what()};
  }
}

std::optional<std::string> fault_of(const std::string& workload, const RecipeTarget& device) {
  const auto terms = resolved(workload, device);
  return terms ? std::nullopt : std::optional(terms.reason());
}

// As operands= is beside both a= and b=.
void refuse_idle_axes(const std::vector<StudyCase>& cases, const std::vector<Axis>& axes,
                      const RecipeTarget& device) {
  for (std::size_t stride = cases.size(); const Axis& axis : axes) {
    stride /= axis.values.size();
    if (axis.key == window_key || axis.key == workload_key || axis.values.size() == 1) continue;
    const auto terms = [&](std::size_t i) {
      return resolved(cases[i].workload.value_or(""), device).optional();
    };
    bool matters = false;
    for (std::size_t i = 0; i < cases.size() && !matters; ++i) {
      matters = !terms(i) || terms(i) != terms(i - i / stride % axis.values.size() * stride);
    }
    if (!matters) {
      throw InputError(
          formatted("{}every value of {} gives the same workload; does another key "
                    "override it?",
                    axis.origin, axis.key));
    }
  }
}

void add_fingerprints(std::vector<StudyCase>& cases) {
  std::map<std::string, std::string> known;
  for (StudyCase& each : cases) {
    const std::optional<std::string> file = code_file_of(each.workload.value_or(""));
    if (!file) continue;
    const auto [place, is_new] = known.try_emplace(*file);
    if (is_new) place->second = fingerprint_of_file(place->first);
    each.file_fingerprint = place->second;
  }
}

void refuse_impossible(const Experiment& experiment, const Design& design,
                       const std::vector<Axis>& axes, const RecipeTarget& device) {
  std::map<std::pair<std::size_t, std::string>, std::optional<std::string>> faults;  // by value
  std::optional<std::string> common = fault_of(experiment.cases[0].workload.value_or(""), device);
  for (const StudyCase& each : experiment.cases) {
    const std::optional<std::string> here = fault_of(each.workload.value_or(""), device);
    const auto anywhere = here ? fault_of(each.workload.value_or(""), DeviceKind::cuda) : here;
    if (!here) common.reset();
    for (std::size_t i = 0; i < axes.size(); ++i) {
      auto& fault = faults.try_emplace({i, each.factors[i].value}, anywhere).first->second;
      if (!anywhere) fault.reset();
    }
  }
  for (const auto& [value, fault] : faults) common = fault ? fault : common;
  if (!common) return;
  // A fault starts with the term that it is about, or quotes an unknown key.
  const auto blamed = std::ranges::find_if(axes, [&](const Axis& axis) {
    return common->starts_with(axis.key + "=") ||
           common->find("key " + in_quotes(axis.key)) != std::string::npos;
  });
  throw InputError((blamed != axes.end() ? blamed->origin : design.origin) + *common);
}

}  // namespace

std::optional<std::string> code_file_of(std::string_view workload) {
  const Spec spec(workload);
  if (!spec.has(file_key(spec))) return std::nullopt;
  return spec.values().at(file_key(spec));
}

Axis parse_axis(std::string_view text) {
  if (lowercase(trimmed(text)) == window_key) text = "window=1ms,10ms,100ms,1s,10s";
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos) throw InputError("expected KEY=V1,V2,...");
  Axis axis{.key = std::string(text.substr(0, equals))};
  for (const std::string_view value : split(text.substr(equals + 1), ',')) {
    if (value.find('=') != std::string_view::npos) throw InputError("give each key its own --over");
    axis.values.emplace_back(value);
  }
  return axis;
}

Experiment expand(const Design& design, const Request& request) {
  std::vector<Spec> workloads;
  std::vector<Axis> axes;
  try {
    for (const std::string& text : design.workloads) workloads.emplace_back(text);
    if (workloads.size() > most_study_cases) throw InputError("there are too many workloads");
    if (workloads.size() > 1 || (workloads.size() == 1 && design.axes.empty())) {
      axes.push_back({std::string(workload_key), labels_of(workloads), design.origin});
    }
  } catch (const InputError& error) {
    throw InputError(design.origin + error.what());
  }
  for (const Axis& given : design.axes) {
    const Axis axis = tidied(given, workloads);
    if (std::ranges::count(axes, axis.key, &Axis::key) > 0) {
      throw InputError(formatted("{}{} is varied twice", axis.origin, axis.key));
    }
    axes.push_back(axis);
  }

  Experiment experiment{design.name, combinations(design, workloads, axes), design.settings,
                        design.cache_given, design.group_size};
  if (workloads.empty()) return experiment;
  refuse_impossible(experiment, design, axes, recipe_target(request.device));
  refuse_idle_axes(experiment.cases, axes, recipe_target(request.device));
  add_fingerprints(experiment.cases);
  return experiment;
}

}  // namespace perclock::internal
