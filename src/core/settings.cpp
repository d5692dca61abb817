#include "core/settings.hpp"

#include <algorithm>
#include <string>

namespace perclock::internal {
namespace {

double within(double value, double least, double most, const std::string& range) {
  if (value >= least && value <= most) return value;
  throw InputError("expected from " + range);
}

}  // namespace

double checked_budget_s(double budget_s) { return within(budget_s, 1e-3, 1800, "1ms to 30min"); }
int checked_calls(double calls) { return static_cast<int>(within(calls, 1, 1e5, "1 to 100,000")); }
double checked_margin(double margin) { return within(margin, 1e-5, 1, "0.001% to 100%"); }
double checked_clock_hz(double clock_hz) { return within(clock_hz, 1e8, 1e10, "100 to 10000 MHz"); }

Launch parse_launch(std::string_view text) {
  constexpr auto choices = name_list("graph", "gated");
  if (std::ranges::count(choices, lowercase(text)) == 0) {
    throw InputError(unknown_choice("launch", text, choices));
  }
  return parse_name<Launch>("launch", text);
}

}  // namespace perclock::internal
