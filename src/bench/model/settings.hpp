#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "bench/model/enums.hpp"
#include "perclock/options.hpp"

namespace perclock::internal {

/// A fixed order is how most benchmarks run, and is offered only to show its bias.
PERCLOCK_ENUM(Order, balanced, fixed)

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

/// How one setting is spelt.
struct SettingNames {
  const char* key;    ///< in a study file, and with dashes as a flag
  const char* value;  ///< what --help calls its value; null if it has no flag
  const char* help;
  const char* stored = key;   ///< in a result file
  const char* keyword = key;  ///< in Python, and in both APIs' errors
};

/// A check of a setting's range, which errors give as `text`.
constexpr auto within(double least, double most, const char* text) {
  return [=](auto value) {
    if (static_cast<double>(value) >= least && static_cast<double>(value) <= most) return value;
    throw InputError(std::string("expected from ") + text);
  };
}

/// Flags, study keys, both APIs' options and the stored form all follow from this list. It calls
/// `visit(names, field, option, parse, check)`. `option` is null if the APIs lack the setting.
/// `parse` reads its text, and every value must pass `check`. Both throw InputError with the cause.
void for_each_setting(const auto& visit) {
  using Text = std::string_view;
  using Names = SettingNames;
  constexpr std::identity any;
  visit(
      Names{"regime", "REGIME", "interleaved (all at one clock), sustained (each alone) or both"},
      &Settings::regime, &Options::regime,
      [](Text text) { return parse_name<RegimeChoice>("regime", text); }, any);
  visit(Names{"budget", "TIME", "Measure for this long, such as 0.3s (default: until precise)",
              "budget_s"},
        &Settings::budget_s, &Options::budget_s, parse_seconds, within(1e-3, 1800, "1ms to 30min"));
  visit(
      Names{"calls", "N", "Time exactly this many calls of each case, interleaved"},
      &Settings::calls, &Options::calls,
      [](Text text) { return static_cast<std::int64_t>(parse_count(text, 1, 100'000)); },
      within(1, 100'000, "1 to 100,000"));
  visit(Names{"margin", "PERCENT", "Smaller differences count as the same (default 0.5%)"},
        &Settings::margin, &Options::margin, parse_percent, within(1e-5, 1, "0.001% to 100%"));
  visit(
      Names{"cache", "STATE", "cold (default) or warm, for every call"}, &Settings::cache,
      &Options::cache, [](Text text) { return parse_name<Cache>("cache state", text); }, any);
  const auto parse_launch = [](Text text) {
    return parse_name_among("launch", text, {Launch::graph, Launch::gated});
  };
  visit(Names{"launch", "HOW", "graph or gated (default: graph, where it can be captured)"},
        &Settings::launch, &Options::launch, parse_launch,
        [=](Launch launch) { return parse_launch(name_of(launch)); });
  visit(
      Names{"seed", "N", "Seeds the operands and the run order (default 0)"}, &Settings::seed,
      &Options::seed,
      [](Text text) { return parse_count(text, 0, std::numeric_limits<std::uint64_t>::max()); },
      any);
  visit(
      Names{"expect_clock", "MHZ", "Check that every window ran at this locked clock",
            "expect_clock_hz", "expect_clock_hz"},
      &Settings::expect_clock_hz, &Options::expect_clock_hz,
      [](Text text) { return 1e6 * parse_number(text); }, within(1e8, 1e10, "100 to 10000 MHz"));
  visit(
      Names{"order", nullptr, nullptr}, &Settings::order, nullptr,
      [](Text text) { return parse_name<Order>("order", text); }, any);
}

/// How many of the settings, from the first, every stored file has.
inline constexpr int released_settings = 9;

inline std::vector<std::string_view> setting_keys() {
  std::vector<std::string_view> keys;
  for_each_setting(
      [&](const SettingNames& names, const auto&...) { keys.emplace_back(names.key); });
  return keys;
}

/// Reads a setting as flags and study files spell it. Throws InputError with the cause alone.
inline void apply_setting(Settings& settings, std::string_view key, std::string_view text) {
  for_each_setting(
      [&](const SettingNames& names, auto field, auto /*option*/, auto parse, auto check) {
        if (key == names.key) settings.*field = check(parse(text));
      });
}

}  // namespace perclock::internal
