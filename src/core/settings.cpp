#include "core/settings.hpp"

#include <limits>
#include <string>

#include "core/units.hpp"

namespace perclock::internal {
namespace {

constexpr int most_calls = 100'000;

double within(double value, double least, double most, const std::string& range) {
  if (value >= least && value <= most) return value;
  throw InputError("expected from " + range);
}

}  // namespace

double checked_budget_s(double budget_s) { return within(budget_s, 1e-3, 1800, "1ms to 30min"); }
int checked_calls(double calls) {
  return static_cast<int>(within(calls, 1, most_calls, "1 to 100,000"));
}
double checked_margin(double margin) { return within(margin, 1e-5, 1, "0.001% to 100%"); }
double checked_clock_hz(double clock_hz) { return within(clock_hz, 1e8, 1e10, "100 to 10000 MHz"); }

void apply_setting(Settings& settings, std::string_view key, std::string_view text) {
  if (key == "regime") settings.regime = parse_name<RegimeChoice>("regime", text);
  if (key == "budget") settings.budget_s = checked_budget_s(parse_seconds(text));
  if (key == "calls") settings.calls = static_cast<int>(parse_count(text, 1, most_calls));
  if (key == "margin") settings.margin = checked_margin(parse_percent(text));
  if (key == "cache") settings.cache = parse_name<Cache>("cache state", text);
  if (key == "seed")
    settings.seed = parse_count(text, 0, std::numeric_limits<std::uint64_t>::max());
  if (key == "expect_clock") settings.expect_clock_hz = checked_clock_hz(1e6 * parse_number(text));
  if (key == "launch") settings.launch = parse_launch(text);
  if (key == "order") settings.order = parse_name<Order>("order", text);
}

Launch parse_launch(std::string_view text) {
  return parse_name_among("launch", text, {Launch::graph, Launch::gated});
}

}  // namespace perclock::internal
