#include "io/listing_checks.hpp"

#include "core/diff.hpp"
#include "io/json_fields.hpp"
#include "io/result_checks.hpp"

namespace perclock::internal {
namespace {

// None, if the list is unknown.
std::vector<JsonNode> known_items(JsonNode list) {
  return list.is_null() ? std::vector<JsonNode>() : list.items();
}

void expect_known_beside(JsonNode object, std::string_view key, std::string_view partner) {
  if (object[key].is_null() && !object[partner].is_null())
    object[key].refuse("it is needed beside " + object[partner].path());
}

void check_probe(JsonNode probe) {
  probe.expect_within(positive_amount, {"flop_per_warp"});
  probe.expect_within(any_count, {"expected_per_trip"});
  for (const JsonNode loop : known_items(probe["sass"]))
    loop.expect_within(any_count, {"chains", "per_trip", "instructions"});
  for (const JsonNode run : probe["runs"].items()) {
    expect_known_beside(probe, "flop_per_warp", "runs");
    run.expect_within(positive_count, {"sms", "warps", "chains"});
    run.expect_within({1e-3, 1e20}, {"instructions", "cycles"});
  }
}

void check_weight(JsonNode weight) {
  weight.expect_within(any_fraction, {"zeros", "groups_2of4", "extra_zeros_2of4", "groups_4of8",
                                      "extra_zeros_4of8"});
  weight.expect_within(any_amount, {"entropy_bits", "packed_share"});
}

// Of a time or a speedup. A wide interval can reach 0, or have no ends.
void check_estimate(JsonNode estimate) {
  estimate.expect_within(positive_amount, {"value"});
  const auto [value, low, high] = JsonReader::decoded<Estimate>(estimate);
  if (!estimate["low"].is_null() && (low < 0 || low > value))
    estimate["low"].refuse("must be from 0 to the value");
  if (high < value) estimate["high"].refuse("must not be below the value");
}

}  // namespace

void check_peak_file(JsonNode file) {
  if (const auto environment = file.find_value("environment")) check_environment(*environment);
  for (const JsonNode probe : file["probes"].items()) check_probe(probe);
  for (const JsonNode probe : file["memory"].items()) {
    probe.expect_within(
        any_amount, {"bytes_per_s", "bytes_per_clk_sm", "lookups_per_clk_sm", "latency_cycles"});
  }
}

void check_devices_file(JsonNode file) {
  for (const JsonNode gpu : file["gpus"].items()) {
    gpu.expect_within(any_count, {"index"});
    if (const auto environment = gpu.find_value("environment")) check_environment(*environment);
    if (const auto telemetry = gpu.find_value("telemetry")) check_telemetry(*telemetry);
    for (const JsonNode offer : known_items(gpu["gemms"]))
      offer.expect_within(any_count, {"algorithms"});
  }
}

void check_stalls_file(JsonNode file) {
  for (const JsonNode kernel : file["kernels"].items()) {
    const Bounds share_of_kernel{0, kernel["samples"].number()};
    for (const char* const list : {"regions", "hottest", "conflicts"}) {
      for (const JsonNode part : kernel[list].items()) {
        part.expect_within(share_of_kernel, {"samples"});
        part.expect_within(any_count, {"instructions"});
      }
    }
    for (const JsonNode loop : kernel["loops"].items())
      loop.expect_within(any_count, {"instructions", "depth"});
  }
}

void check_inspect_file(JsonNode file) {
  const JsonNode total = file["total"];
  check_weight(total);
  expect_known_beside(total, "packed_share", "packed_bytes");
  expect_known_beside(total, "extra_zeros_2of4", "groups_2of4");
  expect_known_beside(total, "extra_zeros_4of8", "groups_4of8");
  for (const JsonNode weight : file["tensors"].items()) {
    check_weight(weight);
    weight.expect_within({0, total["elements"].number()}, {"elements"});
  }
}

void check_diff_file(JsonNode file) {
  file["rules"].expect_within({0, 1}, {"margin"});
  for (const JsonNode each : file["cases"].items()) {
    for (const char* const key : {"old_time_s", "new_time_s", "speedup", "cycle_speedup"}) {
      if (const auto estimate = each.find_value(key)) check_estimate(*estimate);
    }
    each.expect_within(positive_amount, {"clock_ratio"});
    const bool by_cycles =
        JsonReader::decoded<std::optional<Basis>>(each["judged_by"]) == Basis::cycles;
    expect_known_beside(each, by_cycles ? "cycle_speedup" : "speedup", "judged_by");
  }
}

void check_fleet_file(JsonNode file) {
  for (const JsonNode ranking : file["rankings"].items()) {
    ranking.expect_within(positive_amount, {"median_s", "threshold"});
    const std::vector<JsonNode> cards = ranking["cards"].items();
    if (cards.empty()) ranking["cards"].refuse("a ranking has at least one device");
    for (const JsonNode card : cards) {
      card.expect_within(any_count, {"rank"});
      card.expect_within(positive_amount, {"time_s", "slowdown", "cycles", "clock_hz"});
      card.expect_within(any_amount, {"power_limit_w"});
    }
  }
}

}  // namespace perclock::internal
