#include "bench/engine/plan.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "bench/engine/interleaved.hpp"
#include "bench/engine/session.hpp"
#include "bench/engine/sustained.hpp"
#include "bench/model/method.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

void check_case_count(Job job, std::size_t cases) {
  if (is_study(job)) return;  // it forms its own groups
  if (job == Job::measure && cases != 1) {
    throw InputError(cases == 0 ? "measure takes one workload, such as gemm,shape=4096"
                                : "measure takes one workload; compare takes several");
  }
  if (job != Job::measure && (cases < 2 || cases > max_cases)) {
    throw InputError(formatted("{} takes 2 to {} {}, not {}", name_of(job), max_cases,
                               job == Job::audit ? "operand kinds" : "workloads", cases));
  }
}

Plan plan_on_host(const Settings& settings) {
  if (settings.regime.value_or(RegimeChoice::interleaved) != RegimeChoice::interleaved) {
    throw InputError("the sustained regime needs a GPU; the host has only the interleaved one");
  }
  if (settings.expect_clock_hz) throw InputError("an expected clock needs a GPU");
  if (settings.launch) throw InputError("a choice of launch needs a GPU; the host calls directly");
  return {.interleaved = true};
}

Plan plan_on_gpu(Job job, std::size_t cases, const Settings& settings) {
  if (settings.calls) {
    if (settings.regime.value_or(RegimeChoice::interleaved) == RegimeChoice::interleaved) {
      return {.interleaved = true};
    }
    throw InputError("the sustained regime runs for a time, so a count of calls is interleaved");
  }
  const RegimeChoice choice =
      settings.regime.value_or(job == Job::compare ? RegimeChoice::both : RegimeChoice::sustained);
  Plan plan{.interleaved = choice != RegimeChoice::sustained,
            .sustained = choice != RegimeChoice::interleaved};
  const double needed_s = shortest_sustained_budget_s(cases);
  if (!plan.sustained || !settings.budget_s || *settings.budget_s >= needed_s) return plan;
  return {.interleaved = true, .note = give_up_sustained(settings, needed_s, cases)};
}

}  // namespace

// Clock sensitivity and the interleaved regime come out of the same budget.
double shortest_sustained_budget_s(std::size_t cases) {
  return std::ceil(Sustained::shortest_run_s(cases) + 1 + 0.3 * static_cast<double>(cases));
}

// Turns shorter than the power controller's period answer neither question.
std::string give_up_sustained(const Settings& settings, double needed_s, std::size_t cases) {
  const std::string shortfall =
      formatted("budget of {:g}s is too short for the sustained regime, which needs {:g}s for {}",
                settings.budget_s.value_or(0), needed_s,
                cases == 1 ? "one case" : formatted("{} cases", cases));
  if (settings.regime)
    throw InputError("a " + shortfall + "; raise it, or choose the interleaved regime");
  return "A " + shortfall + ", so only the interleaved one ran.";
}

double longest_run_s(const Plan& plan, std::size_t cases) {
  return (plan.interleaved ? Interleaved::cap_s : 0) +
         (plan.sustained ? 1 + Sustained::longest_run_s(cases) : 0);
}

Plan plan_from_idle(const Settings& settings) {
  if (settings.regime || settings.calls) {
    throw InputError("a window is a regime of its own, from idle; give neither a regime nor calls");
  }
  Plan plan{.from_idle = true};
  if (settings.order == Order::fixed) {
    plan.note = "Some cases ran in a fixed order, so a gap between them may be the order's alone.";
  }
  return plan;
}

Plan plan_run(Job job, std::size_t cases, DeviceKind device, const Settings& settings) {
  check_case_count(job, cases);
  if (settings.order == Order::fixed) throw InputError("a fixed order needs a window to run for");
  if (settings.calls && settings.budget_s) {
    throw InputError("give a budget or a count of calls, not both");
  }
  if (settings.calls.value_or(0) * cases > most_windows) {
    throw InputError(formatted("{} calls of {} cases: a run makes at most {} in all",
                               settings.calls.value_or(0), cases, most_windows));
  }
  Plan plan =
      device == DeviceKind::host ? plan_on_host(settings) : plan_on_gpu(job, cases, settings);
  // Every window is kept, and this regime makes a thousand a second.
  constexpr double longest_interleaved_s = 120;
  if (!plan.sustained && settings.budget_s > longest_interleaved_s) {
    throw InputError(
        formatted("a budget of {:g}s: the interleaved regime alone takes at most {:g}s",
                  settings.budget_s.value_or(0), longest_interleaved_s));
  }
  return plan;
}

std::optional<double> interleaved_budget_s(const Plan& plan, const Settings& settings) {
  if (!settings.budget_s || !plan.sustained) return settings.budget_s;
  return std::min(*settings.budget_s / 25, 5.0);
}

}  // namespace perclock::internal
