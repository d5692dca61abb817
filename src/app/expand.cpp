#include "app/expand.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/format.hpp"
#include "core/units.hpp"
#include "workloads/catalog.hpp"
#include "workloads/spec.hpp"
#include "workloads/user/user_file.hpp"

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
  std::set<std::string> seen;
  for (std::string& value : axis.values) {
    if (!for_callables) value = trimmed(value);
    if (!for_callables && !is_size && std::ranges::all_of(workloads, is_built_in))
      value = folded(value);
    if (!for_callables && (value.empty() || value.find(',') != std::string::npos)) {
      throw InputError(formatted(
          "{}{}={}: {}", axis.origin, axis.key, value,
          value.empty() ? "a value is missing" : "a value cannot hold a comma; give a list"));
    }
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

std::string workload_with(const Spec& spec, const std::vector<Factor>& factors,
                          const Design& design) {
  std::map<std::string, std::string> values = spec.values();
  for (const auto& [key, value] : factors) {
    if (key != window_key && key != workload_key) values[key] = value;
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
    for (const Axis& axis : axes) {
      stride /= axis.values.size();
      const std::string& value = axis.values[number / stride % axis.values.size()];
      each.factors.push_back({axis.key, value});
      if (axis.key == window_key) each.window_s = parse_window_s(axis, value);
    }
    each.name = name_of(each.factors, axes);
    if (!workloads.empty()) {
      each.workload =
          workload_with(workloads[number * workloads.size() / cases.size()], each.factors, design);
    }
    ++number;
  }
  return cases;
}

Known<std::vector<std::string>> resolved(const std::string& workload, DeviceKind device) {
  try {
    return read_recipe(workload, device, [](const auto&...) { return Callable(); }).terms;
  } catch (const InputError& error) {
    return Unknown{error.what()};
  }
}

std::optional<std::string> fault_of(const std::string& workload, DeviceKind device) {
  const auto terms = resolved(workload, device);
  return terms ? std::nullopt : std::optional(terms.reason());
}

// As operands= is beside both a= and b=.
void refuse_idle_axes(const std::vector<StudyCase>& cases, const std::vector<Axis>& axes,
                      DeviceKind device) {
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
    const Spec spec(each.workload.value_or(""));
    if (!spec.has(file_key(spec))) continue;
    const auto [place, is_new] = known.try_emplace(spec.values().at(file_key(spec)));
    if (is_new) place->second = fingerprint_of_file(place->first);
    each.file_fingerprint = place->second;
  }
}

void refuse_impossible(const Experiment& experiment, const Design& design,
                       const std::vector<Axis>& axes, DeviceKind device) {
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
  refuse_impossible(experiment, design, axes, kind_of(request.device));
  refuse_idle_axes(experiment.cases, axes, kind_of(request.device));
  add_fingerprints(experiment.cases);
  return experiment;
}

}  // namespace perclock::internal
