#include "tools/common/stored.hpp"

#include "tools/fleet/fleet.hpp"

namespace perclock::internal {

void fields(auto& visit, Is<CardFigures> auto& x) {
  visit("file", x.file);
  visit("hostname", x.hostname);
  visit("rank", x.rank);
  visit("uuid", x.uuid);
  visit("time_s", x.time_s);
  visit("time_low_s", x.time_low_s);
  visit("time_high_s", x.time_high_s);
  visit("slowdown", x.slowdown);
  visit("is_slow", x.is_slow);
  visit("cause", x.cause);
  visit("explanation", x.explanation);
  visit("cycles", x.cycles);
  visit("clock_hz", x.clock_hz);
  visit("clock_sensitivity", x.clock_sensitivity);
  visit("power_limit_w", x.power_limit_w);
  visit("temperature_c", x.temperature_c);
  visit("slowed_by_heat", x.slowed_by_heat);
  visit("shared", x.shared);
}

void fields(auto& visit, Is<Ranking> auto& x) {
  visit("model", x.model);
  visit("name", x.name);
  visit("regime", x.regime);
  visit("median_s", x.median_s);
  visit("threshold", x.threshold);
  visit("cards", x.cards);
}

void fields(auto& visit, Is<FileProblem> auto& x) {
  visit("file", x.file);
  visit("reason", x.reason);
}

void fields(auto& visit, Is<Fleet> auto& x) {
  visit("source", x.source);
  visit("files", x.files);
  visit("missing_ranks", x.missing_ranks);
  visit("problems", x.problems);
  visit("rankings", x.rankings);
}

std::string to_json(const Fleet& fleet, const std::vector<std::string>& summary) {
  return pretty(start_file(fleet_schema, fleet, summary).finish());
}

Listing read_fleet_file(const JsonNode& file) {
  const auto fleet = JsonReader::decoded<Fleet>(file);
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
  return listing_of(fleet);
}

}  // namespace perclock::internal
