#include "tools/common/stored.hpp"

#include "tools/diff/diff.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<DiffRules> auto& x) {
  visit("margin", x.margin);
  visit("spread", x.spread);
  visit("allowed", x.allowed);
}

void fields(auto& visit, Is<DiffSide> auto& x) {
  visit("source", x.source);
  visit("tool", x.tool);
  visit("device", x.device);
  visit("hostname", x.hostname);
  visit("started", x.started);
  visit("stop", x.stop);
}

void fields(auto& visit, Is<CaseDiff> auto& x) {
  visit("name", x.name);
  visit("change", x.change);
  visit("fails", x.fails);
  visit("cause", x.cause);
  visit("judged_by", x.judged_by);
  visit("regime", x.regime);
  visit("nvbench_time", x.nvbench_time);
  visit("explanation", x.explanation);
  visit("old_time_s", x.old_time_s);
  visit("new_time_s", x.new_time_s);
  visit("speedup", x.speedup);
  visit("cycle_speedup", x.cycle_speedup);
  visit("clock_ratio", x.clock_ratio);
}

void fields(auto& visit, Is<Diff> auto& x) {
  visit("old", x.before);
  visit("new", x.after);
  visit("rules", x.rules);
  visit("objections", x.objections);
  visit("cases", x.cases);
}

namespace {

// Of a time or a speedup. A wide interval can reach 0, or have no ends.
void check_estimate(JsonNode estimate) {
  estimate.expect_within(positive_amount, {"value"});
  const auto [value, low, high] = JsonReader::decoded<Estimate>(estimate);
  if (!estimate["low"].is_null() && (low < 0 || low > value))
    estimate["low"].refuse("must be from 0 to the value");
  if (high < value) estimate["high"].refuse("must not be below the value");
}

}  // namespace

std::string to_json(const Diff& diff, const std::vector<std::string>& summary) {
  JsonWriter write = start_file(diff_schema, diff, summary);
  write("passes", diff.passes());
  return pretty(std::move(write).finish());
}

Listing read_diff_file(const JsonNode& file) {
  const auto diff = JsonReader::decoded<Diff>(file);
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
  return listing_of(diff);
}

}  // namespace perclock::internal
