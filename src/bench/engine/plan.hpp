#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "bench/model/environment.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/settings.hpp"

namespace perclock::internal {

/// The lengths of do_bench's two phases.
struct Burst {
  double warmup_s = 0;
  double measured_s = 0;
};

/// What tools that need an answer quickly ask for, in place of a whole run.
struct Shortcuts {
  std::optional<Burst> burst;      ///< do_bench's method
  bool race = false;               ///< drops clear losers as it goes; takes any number of cases
  bool lean = false;               ///< gated calls alone, with no trace and no probe
  bool budget_is_a_limit = false;  ///< cases far below the power limit need not spend it
};

/// Which regimes a run will take.
struct Plan {
  bool interleaved = false;
  bool sustained = false;           ///< with it comes clock sensitivity
  bool from_idle = false;           ///< it comes alone
  std::optional<std::string> note;  ///< set if that is less than the job's default
  Shortcuts shortcuts;
};

/// Needs no device, so a request that cannot be met is refused (InputError) before any work.
Plan plan_run(Job job, std::size_t cases, DeviceKind device, const Settings& settings);

/// The same for cases that each have a window.
Plan plan_from_idle(const Settings& settings);

/// About the longest that a run without a budget measures.
double longest_run_s(const Plan& plan, std::size_t cases);

/// With less, a run cannot take the sustained regime.
double shortest_sustained_budget_s(std::size_t cases);

/// For a budget under `needed_s`: the note that only the interleaved regime ran. Throws InputError
/// if the user chose the regime.
std::string give_up_sustained(const Settings& settings, double needed_s, std::size_t cases);

/// The part of a whole run's budget that the interleaved regime gets.
std::optional<double> interleaved_budget_s(const Plan& plan, const Settings& settings);

}  // namespace perclock::internal
