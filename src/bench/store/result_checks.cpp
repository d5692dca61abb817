#include "bench/store/result_checks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/format.hpp"
#include "bench/store/json_fields.hpp"

namespace perclock::internal {
namespace {

constexpr Bounds any_moment_s{-1e9, 1e9};
constexpr Bounds any_length_s{0, 1e6};
constexpr Bounds any_temperature_c{-1e30, 1e30};

void check_settings(JsonNode settings) {
  settings.expect_within(positive_amount, {"budget_s", "expect_clock_hz"});
  settings.expect_within(positive_count, {"calls"});
  settings.expect_within({1e-9, 1}, {"margin"});
}

// Reports say from these keys how a built-in workload ran.
void check_configuration(JsonNode configuration) {
  const auto expect_texts = [&](std::initializer_list<std::string_view> keys) {
    const std::optional<JsonNode> first = configuration.find(*keys.begin());
    if (!first) return;
    for (const std::string_view key : keys) configuration[key].text();
  };
  expect_texts({"algo"});
  expect_texts({"variant", "plan", "reason"});
  expect_texts({"simd", "library"});
}

void check_case(JsonNode measurement) {
  measurement.expect_within(any_amount, {"flops"});
  measurement.expect_within(positive_amount, {"units"});
  measurement.expect_within(positive_count, {"copies", "graphs"});
  measurement.expect_within(any_length_s, {"window_s", "stamp_cost_s"});
  measurement.expect_within(any_fraction, {"dirty_share"});
  measurement["check"].expect_within(any_amount,
                                     {"elements", "wrong", "largest_error", "tolerance"});
  check_configuration(measurement["configuration"]);
  for (const JsonNode operand : measurement["operands"].items()) {
    operand.expect_within(any_fraction,
                          {"zero_share", "nan_share", "denormal_share", "bit_entropy"});
    operand.expect_within(any_count, {"distinct_values"});
  }
  if (const auto eager = measurement.find_value("eager")) {
    eager->expect_within(any_length_s, {"host_s", "overrun_s", "escaped_s"});
    eager->expect_within(any_count, {"graph_nodes"});
  }
  if (const auto trace = measurement.find_value("trace")) {
    trace->expect_within(any_count, {"transfers", "host_transfers", "escaped"});
    trace->expect_within(any_amount, {"escaped_s", "transfers_s", "gaps_s"});
    for (const JsonNode kernel : (*trace)["kernels"].items())
      kernel.expect_within(any_amount, {"duration_s"});
  }
}

// Each case is there once in each regime.
void check_measurements(JsonNode run, const Recording& recording) {
  std::set<Regime> regimes;
  for (const JsonNode each : run["regimes"].items()) {
    const auto regime = JsonReader::decoded<Regime>(each["regime"]);
    if (!regimes.insert(regime).second) each["regime"].refuse("that regime is listed already");
    if (regime == Regime::sustained && recording.environment.device.kind != DeviceKind::cuda)
      each["regime"].refuse("the device is not a GPU");
  }
  const JsonNode measurements = run["measurements"];
  std::set<std::pair<std::string, Regime>> seen;
  for (const JsonNode each : measurements.items()) {
    const auto regime = JsonReader::decoded<Regime>(each["regime"]);
    if (!regimes.contains(regime))
      each["regime"].refuse(run["regimes"].path() + " does not list that regime");
    if (!seen.emplace(each["name"].text(), regime).second)
      each["name"].refuse("an earlier measurement has that name and regime");
    if (!recording.stop && each["windows"].items().empty())
      each["windows"].refuse("only a run that stopped early lacks them");
    check_case(each);
  }
  const std::size_t cases = recording.cases.size();
  if (seen.size() != cases * regimes.size())
    measurements.refuse("must hold every case in every regime");
  if (cases == 1 && (recording.job == Job::audit || recording.job == Job::compare))
    measurements.refuse("an audit or a comparison has at least two cases");
  if (cases == 0 && !(recording.stop && regimes.empty() && run["heater_windows"].items().empty()))
    measurements.refuse("only a run that stopped before it began has none");
}

bool is_sustained_sample(const Window& window) {
  return window.regime == Regime::sustained && window.phase == Phase::measured;
}

void check_window(const StoredWindow& stored, DeviceKind device) {
  const auto& [index, window, node] = stored;
  node.expect_within(positive_count, {"calls"});
  node.expect_within(any_count, {"block", "sms"});
  node.expect_within(any_moment_s, {"start_s"});
  node.expect_within(any_length_s, {"elapsed_s"});  // a coarse timer may not tick in a window
  node.expect_within({-1e20, 1e20}, {"cycles"});    // analysis leaves out a counter that stopped
  if (const double counted = window.timing.cycles.value_or(0); counted > 0 && counted < 1)
    node["cycles"].refuse("cycles are counted whole");
  if (device != DeviceKind::cuda || (window.timing.sms == 0 && !is_sustained_sample(window)))
    return;
  const double cycles = node["cycles"].number();
  constexpr double fastest_clock_hz = 1e11;
  if (is_sustained_sample(window) &&
      (cycles <= 0 || cycles > fastest_clock_hz * window.timing.elapsed_s)) {
    node["cycles"].refuse(
        formatted("no busy GPU counts that in an elapsed_s of {}", window.timing.elapsed_s));
  }
}

// Equal times are in order: a timer's tick can be longer than the gap between two.
void check_ascending(std::span<const JsonNode> times) {
  for (std::size_t i = 1; i < times.size(); ++i) {
    const JsonNode earlier = times[i - 1];
    const JsonNode later = times[i];
    if (earlier.number() <= later.number()) continue;
    // Report the entry without which the rest are in order.
    if (i + 1 < times.size() && earlier.number() > times[i + 1].number())
      earlier.refuse(formatted("the next in order, {}, is only {}", later.path(), later.number()));
    later.refuse(formatted("the one before, {}, is already {}", earlier.path(), earlier.number()));
  }
}

// Comparisons pair the cases' blocks by their order, and settling counts a sustained block's
// windows back from its end.
void check_blocks(std::span<const StoredWindow> windows) {
  std::map<std::pair<std::size_t, Regime>, const StoredWindow*> last_measured;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const auto& [index, window, node] = windows[i];
    if (window.phase != Phase::measured) continue;
    if (window.case_index == heater_index) node["phase"].refuse("the heater is never measured");
    const StoredWindow*& last = last_measured[{window.case_index, window.regime}];
    if (last != nullptr && last->window.block > window.block) {
      node["block"].refuse(
          formatted("the earlier {} is {}", last->node["block"].path(), last->window.block));
    }
    last = &windows[i];
    if (!is_sustained_sample(window) || i + 1 == windows.size()) continue;
    const StoredWindow& next = windows[i + 1];
    if (next.window.case_index == window.case_index && next.window.block == window.block &&
        !is_sustained_sample(next.window)) {
      next.node["phase"].refuse("a sustained block ends with its measured windows");
    }
  }
}

void check_windows(std::span<const StoredWindow> windows, DeviceKind device) {
  std::vector<JsonNode> starts;
  for (std::size_t i = 0; i < windows.size(); ++i) {
    const StoredWindow& each = windows[i];
    if (each.index < i) each.node["index"].refuse("so is " + windows[i - 1].node["index"].path());
    if (each.index > i) each.node["index"].refuse(formatted("no window has the index {}", i));
    check_window(each, device);
    starts.push_back(each.node["start_s"]);
  }
  check_ascending(starts);
  check_blocks(windows);
}

std::vector<std::string> factor_keys(JsonNode planned) {
  std::vector<std::string> keys;
  for (const JsonNode factor : planned["factors"].items()) keys.push_back(factor["key"].text());
  return keys;
}

}  // namespace

void check_run(JsonNode run, const Recording& recording, std::span<const StoredWindow> windows) {
  const DeviceKind device = recording.environment.device.kind;
  check_environment(run["environment"]);
  check_settings(run["settings"]);
  run.expect_within(positive_count, {"candidates"});
  if (!recording.measured_peaks.empty()) {
    for (const JsonNode peak : run["measured_peaks"].items())
      peak.expect_within(positive_amount, {"flop_per_clk_sm"});
  }
  check_measurements(run, recording);
  check_windows(windows, device);
  if (recording.telemetry) check_telemetry(run["telemetry"]);
}

void check_environment(JsonNode environment, bool may_be_anonymous) {
  const JsonNode device = environment["device"];
  const bool is_gpu = JsonReader::decoded<DeviceKind>(device["kind"]) == DeviceKind::cuda;
  for (const std::string_view key : {"uuid", "pci_bus_id", "compute_capability", "sm_count"}) {
    if (may_be_anonymous && (key == "uuid" || key == "pci_bus_id")) continue;
    if (device[key].is_null() == is_gpu)
      device[key].refuse(is_gpu ? "a GPU always has one" : "the device is not a GPU");
  }
  device.expect_within(positive_count, {"compute_capability", "sm_count"});
  device.expect_within(any_amount, {"dram_bytes_per_s", "timer_step_s", "power_limit_w"});
  device.expect_within(any_temperature_c, {"start_temperature_c"});
  if (const auto clocks = device.find_value("lockable_clocks_mhz")) {
    for (const JsonNode each : clocks->items()) each.expect_within(any_count);
  }
  if (const auto rank = environment.find_value("rank")) {
    rank->expect_within(positive_count, {"count"});
    rank->expect_within(any_count, {"local_index"});
    rank->expect_within({0, (*rank)["count"].number() - 1}, {"index"});
  }
}

void check_telemetry(JsonNode telemetry) {
  telemetry.expect_within(any_length_s, {"interval_s"});
  std::vector<JsonNode> times;
  for (const JsonNode sample : telemetry["samples"].items()) {
    sample.expect_within(any_moment_s, {"time_s"});
    // A faulty sensor's reading is kept, so that findings can doubt it.
    sample.expect_within(
        any_amount, {"sm_clock_hz", "memory_clock_hz", "power_w", "energy_j", "other_processes"});
    sample.expect_within(any_temperature_c, {"temperature_c"});
    times.push_back(sample["time_s"]);
  }
  check_ascending(times);
}

void check_experiment(JsonNode experiment) {
  check_settings(experiment["settings"]);
  experiment.expect_within({2, any_count.most}, {"group_size"});
  const std::vector<JsonNode> cases = experiment["cases"].items();
  if (cases.empty()) experiment["cases"].refuse("an experiment has at least one case");
  const std::vector<std::string> keys = factor_keys(cases[0]);
  if (keys.empty() && cases.size() > 1)
    cases[0]["factors"].refuse("an experiment's cases differ in some factor");
  for (const JsonNode each : cases) {
    each.expect_within(any_length_s, {"window_s"});
    if (factor_keys(each) != keys)
      each["factors"].refuse("must have the same keys as " + cases[0]["factors"].path());
  }
}

const Experiment& experiment_named_by(JsonNode part, const Study& study) {
  const auto index = JsonReader::decoded<std::size_t>(part["experiment"]);
  const std::size_t count = study.experiments.size();
  if (index >= count) {
    part["experiment"].refuse(count == 0 ? "experiments is empty"
                                         : formatted("experiments ends at {}", count - 1));
  }
  return study.experiments[index];
}

void check_group(JsonNode group, const Study& study) {
  const Experiment& experiment = experiment_named_by(group, study);
  const std::vector<JsonNode> measurements = group["measurements"].items();
  if (measurements.empty()) group["measurements"].refuse("a group has at least one case");
  for (const JsonNode each : measurements) {
    if (std::ranges::find(experiment.cases, each["name"].text(), &StudyCase::name) ==
        experiment.cases.end()) {
      each["name"].refuse(
          formatted("experiments[{}].cases has no such case", group["experiment"].number()));
    }
  }
}

}  // namespace perclock::internal
