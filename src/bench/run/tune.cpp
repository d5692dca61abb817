#include "bench/run/tune.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "bench/analysis/tuning.hpp"
#include "bench/engine/plan.hpp"
#include "bench/run/expand.hpp"
#include "bench/run/grouping.hpp"
#include "bench/workloads/catalog.hpp"

namespace perclock::internal {
namespace {

// More would not let a tuning end within a minute and a half.
constexpr std::size_t most_finalists = 6;

// The interleaved regime takes no more.
constexpr double longest_interleaved_stage_s = 100;

// The shares of a budget.
constexpr double screening_share = 0.1;
constexpr double deciding_share = 0.65;
constexpr double confirming_share = 0.25;

// Expands a lone workload into its algorithms or variants.
Axis own_candidates(const Design& design, const Request& request) {
  const Spec spec(design.workloads[0]);
  const WorkloadKind kind = find_workload_kind(spec.kind());
  if (kind.candidates != nullptr && spec.has(std::string(kind.tuned_key))) {
    throw InputError(
        formatted("{}= leaves nothing to choose from; drop it, to try them all", kind.tuned_key));
  }
  const RecipeTarget target = recipe_target(request.device);
  if (kind.candidates != nullptr) read_recipe(design.workloads[0], target);
  if (kind.candidates == nullptr || !request.device.gpu) {
    throw InputError(
        "there is nothing to choose from; give several workloads, or --over KEY=V1,V2");
  }
  const std::unique_ptr<Device> device = open_device(request.device);
  return {std::string(kind.tuned_key), kind.candidates(spec, target)};
}

// `usual_s` is what it takes sustained, if the user gave no budget.
Study stage(const StudyRequest& request, const char* name, std::vector<StudyCase> cases,
            double share, double usual_s) {
  const Design& design = request.designs[0];
  const DeviceKind device = kind_of(request.common.device);
  const int size = std::max(2, static_cast<int>(cases.size()));
  Experiment experiment{name, std::move(cases), design.settings, design.cache_given, size};
  Settings& settings = experiment.settings;
  const bool may_sustain =
      device == DeviceKind::cuda && !settings.calls && settings.regime != RegimeChoice::interleaved;
  const double least_s = shortest_sustained_budget_s(experiment.cases.size());
  if (settings.budget_s) {
    // What the user asked for by name must happen, even if the budget's share is too small.
    const bool must_sustain =
        may_sustain && (settings.regime || request.objective == Objective::energy);
    settings.budget_s = std::max(*settings.budget_s * share, must_sustain ? least_s : 1e-3);
    if (!may_sustain) settings.budget_s = std::min(*settings.budget_s, longest_interleaved_stage_s);
  } else if (may_sustain) {
    settings.budget_s = std::max(usual_s, least_s);
  }
  Study more;
  settle_settings(experiment, device, more.notes);
  more.experiments.push_back(std::move(experiment));
  return more;
}

// A kernel that is slower may yet use less energy, so that objective looks further down.
std::vector<StudyCase> contenders(const std::vector<Standing>& ranking, Objective objective) {
  const double reach = std::log(objective == Objective::energy ? 1.1 : 1.05);
  std::vector<StudyCase> cases;
  for (const Standing& each : ranking) {
    if (ranking[0].speed - each.speed - each.half_width <= reach)
      cases.push_back(*each.row.planned);
  }
  return cases;
}

bool has_failed(const Study& study, const StudyCase& candidate) {
  return std::ranges::count(study.failures, candidate.name, &Failure::name) > 0;
}

// The finalists in their order, and then all in that of the screening. None has failed.
std::vector<StudyCase> leaders_of(const Study& study) {
  std::vector<StudyCase> leaders;
  for (std::size_t i = study.experiments.size(); i-- > 0;) {
    if (study.experiments[i].name == confirming_name) continue;
    for (const Standing& each : ranking_of(study, i)) {
      if (!has_failed(study, *each.row.planned)) leaders.push_back(*each.row.planned);
    }
  }
  return leaders;
}

Study confirmation(const StudyRequest& request, const Study& so_far) {
  std::vector<StudyCase> rivals = leaders_of(so_far);
  if (rivals.empty()) return {};
  std::vector<StudyCase> cases{rivals.front()};
  // The first candidate is what the user would have run. If it won, the runner-up is the test.
  rivals.insert(rivals.begin(), *standings_of(so_far, screening).front().row.planned);
  const auto rival = std::ranges::find_if(rivals, [&](const StudyCase& each) {
    return each.name != cases[0].name && !has_failed(so_far, each);
  });
  if (rival != rivals.end()) cases.insert(cases.begin(), *rival);
  return stage(request, confirming_name, cases, confirming_share, 20);
}

}  // namespace

Experiment plan_screening(const StudyRequest& request, Design design) {
  Settings& settings = design.settings;
  const DeviceKind device = kind_of(request.common.device);
  Settings unbudgeted = settings;
  if (!settings.calls) unbudgeted.budget_s.reset();
  const bool sustains = plan_run(Job::tune, 2, device, unbudgeted).sustained;
  if (!sustains && request.objective == Objective::energy) {
    throw InputError("energy is measured in the sustained regime, on a GPU");
  }
  if (design.workloads.size() == 1 && design.axes.empty())
    design.axes = {own_candidates(design, request.common)};

  Experiment experiment = expand(design, request.common);
  if (experiment.cases[0].window_s) throw InputError("a window is not a candidate; use sweep");
  experiment.name = "screen";
  experiment.group_size = 16;
  experiment.settings.regime = RegimeChoice::interleaved;
  // Callables will be decided back to back, and the screening must ask the same question.
  if (sustains && !design.cache_given && (design.workloads.empty() || needs_python(request))) {
    experiment.settings.cache = Cache::warm;
  }
  constexpr double screen_s_per_case = 0.15;
  if (!settings.calls) {
    experiment.settings.budget_s =
        settings.budget_s
            ? std::min(*settings.budget_s * screening_share, longest_interleaved_stage_s)
            : screen_s_per_case * static_cast<double>(experiment.cases.size() + 1);
  }
  return experiment;
}

Study next_stage(const StudyRequest& request, const Study& so_far) {
  const std::size_t last = so_far.experiments.size() - 1;
  if (const Experiment& done = so_far.experiments[last]; done.name == confirming_name) {
    return has_failed(so_far, done.cases.back()) ? confirmation(request, so_far) : Study();
  }
  const std::vector<Standing> ranking = ranking_of(so_far, last);
  // Finalists that ran, and yet have no rank, lack the figure that the objective needs.
  if (ranking.empty() && !standings_of(so_far, last).empty()) return {};

  std::vector<StudyCase> cases = contenders(ranking, request.objective.value_or(Objective::time));
  if (last != screening || cases.size() <= 1) return confirmation(request, so_far);

  const std::size_t close = cases.size();
  cases.resize(std::min(close, most_finalists));
  Study more = stage(request, "decide", cases, deciding_share,
                     std::min(54.0, 14.0 * static_cast<double>(cases.size())));
  if (close > most_finalists) {
    more.notes.push_back(
        formatted("{} candidates were close in screening, and the fastest {} went on.", close,
                  most_finalists));
  }
  return more;
}

}  // namespace perclock::internal
