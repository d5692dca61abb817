#include "core/lookup.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/format.hpp"
#include "core/method.hpp"
#include "core/text.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

Regime regime_that_ran(const Result& result, std::optional<Regime> regime) {
  const std::vector<RegimeRun>& runs = result.recording.regimes;
  if (!regime) return deciding_regime(result).value_or(runs.back().regime);
  if (std::ranges::count(runs, *regime, &RegimeRun::regime) > 0) return *regime;
  throw InputError(formatted("the {} regime did not run", name_of(*regime)));
}

// Among the cases from `first` on.
std::size_t case_named(const Result& result, const char* what, std::size_t first,
                       std::string_view name) {
  const std::vector<Case>& cases = result.recording.cases;
  if (cases.size() <= first) throw InputError(formatted("this run has no {}", what));
  std::vector<std::string_view> choices;
  for (std::size_t i = first; i < cases.size(); ++i) choices.emplace_back(cases[i].name);
  if (name.empty() && choices.size() == 1) return first;
  if (name.empty()) throw InputError(formatted("name a {}: {}", what, joined(choices, ", ")));
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end()) throw InputError(unknown_choice(what, name, choices));
  return first + (found - choices.begin());
}

}  // namespace

std::optional<Regime> deciding_regime(const Result& result) {
  for (const int blocks : {min_blocks, 1}) {
    for (const Regime regime : {Regime::sustained, Regime::interleaved}) {
      const auto ready = std::ranges::count_if(result.measurements, [&](const Measurement& m) {
        return m.regime == regime && m.blocks >= blocks;
      });
      if (ready > 0 && std::cmp_equal(ready, result.recording.cases.size())) return regime;
    }
  }
  return std::nullopt;
}

std::size_t measurement_index(const Result& result, std::string_view name,
                              std::optional<Regime> regime) {
  const std::size_t index = case_named(result, "case", 0, name);
  return find_measurement(result, index, regime_that_ran(result, regime)) -
         result.measurements.data();
}

std::size_t comparison_index(const Result& result, std::string_view candidate,
                             std::optional<Regime> regime) {
  const std::size_t index = case_named(result, "candidate", 1, candidate);
  return find_comparison(result, index, regime_that_ran(result, regime)) -
         result.comparisons.data();
}

}  // namespace perclock::internal
