#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/names.hpp"
#include "perclock/options.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// A fixed order is how most benchmarks run, and is offered only to show its bias.
enum class Order : std::uint8_t { balanced, fixed };
constexpr auto names(Order /*tag*/) { return name_list("balanced", "fixed"); }

/// What the user asked of a run. An empty value leaves the choice to perclock.
struct Settings {
  std::optional<RegimeChoice> regime;
  std::optional<double> budget_s;
  std::optional<int> calls;
  double margin = default_margin;
  Cache cache = Cache::cold;
  std::optional<Launch> launch;
  std::uint64_t seed = 0;
  std::optional<double> expect_clock_hz;
  Order order = Order::balanced;
};

inline constexpr auto setting_keys = name_list("regime", "budget", "calls", "margin", "cache",
                                               "seed", "expect_clock", "launch", "order");

/// Reads one of `setting_keys`, as flags and study files spell its value. Throws InputError with
/// the cause alone.
void apply_setting(Settings& settings, std::string_view key, std::string_view text);

// Each returns its value, or throws InputError with the cause alone.
double checked_budget_s(double budget_s);
int checked_calls(double calls);
double checked_margin(double margin);
double checked_clock_hz(double clock_hz);

/// Reads a launch that can be asked for: graph or gated.
Launch parse_launch(std::string_view text);

}  // namespace perclock::internal
