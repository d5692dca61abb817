#pragma once

// What `diff` finds between two saved runs. docs/guides/regression-check.md gives the rules.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/model/enums.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/settings.hpp"
#include "bench/report/report.hpp"
#include "tools/diff/nvbench.hpp"

namespace perclock::internal {

/// What fails the regression check, unless --allow names it.
PERCLOCK_ENUM(Allowance, missing, incomplete, unlike, inconclusive)

struct DiffRules {
  double margin = Settings{}.margin;
  std::optional<double> spread;  ///< between runs, in place of the usual one
  std::vector<Allowance> allowed;

  bool allows(Allowance what) const { return std::ranges::count(allowed, what) > 0; }
};

/// The most severe come first.
PERCLOCK_ENUM(Change, wrong, slower, missing, unlike,
              inconclusive,  ///< too noisy to rule out a large regression
              unresolved, faster, added, diagnostic, same)

PERCLOCK_ENUM(Basis, time, cycles)

PERCLOCK_ENUM(Cause, code, clock, operands)

/// As in a comparison, a speedup above 1 is better, and speedup = cycle_speedup × clock_ratio.
struct CaseDiff {
  std::string name;
  Change change = Change::same;  ///< of the code
  bool fails = false;
  std::optional<Cause> cause;  ///< of a change in its speed
  std::optional<Basis> judged_by;
  std::optional<Regime> regime;
  std::optional<NvbenchTime> nvbench_time;  ///< the one that decided, if nvbench made either run
  std::string explanation;                  ///< empty if nothing needs one
  Known<Estimate> old_time_s;
  Known<Estimate> new_time_s;
  Known<Estimate> speedup;  ///< the intervals of both speedups allow for the spread between runs
  Known<Estimate> cycle_speedup;
  Known<double> clock_ratio;
};

/// For a case that has a `judged_by`.
inline const Estimate& deciding_speedup(const CaseDiff& x) {
  return x.judged_by == Basis::time ? *x.speedup : *x.cycle_speedup;
}

PERCLOCK_ENUM(Origin, perclock, nvbench)

struct DiffSide {
  std::string source;
  Origin tool = Origin::perclock;
  std::optional<std::string> device;  ///< empty if it measured nothing
  std::optional<std::string> hostname;
  std::optional<std::string> started;
  std::optional<std::string> stop;  ///< why it is incomplete
};

struct Diff {
  DiffSide before;
  DiffSide after;
  DiffRules rules;
  std::vector<std::string> objections;  ///< other reasons why the regression check fails
  std::vector<CaseDiff> cases;          ///< in the old run's order, and then those that are new

  bool passes() const {
    return objections.empty() && std::ranges::none_of(cases, &CaseDiff::fails);
  }
};

inline constexpr std::string_view diff_schema = "perclock-diff/1";

Listing listing_of(const Diff& diff);
std::string to_json(const Diff& diff, const std::vector<std::string>& summary);
Listing read_diff_file(const JsonNode& file);

}  // namespace perclock::internal
