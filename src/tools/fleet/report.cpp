#include <algorithm>
#include <functional>
#include <set>

#include "base/format.hpp"
#include "bench/model/wording.hpp"
#include "tools/fleet/fleet.hpp"

namespace perclock::internal {
namespace {

using Cards = std::vector<CardFigures>;
using CardFigure = std::optional<double> CardFigures::*;

// Of each list on a terminal. The other formats have all.
constexpr std::size_t most_shown = 20;

std::string place_of(const CardFigures& card) {
  return card.rank ? formatted("{}, rank {}", card.hostname, *card.rank)
                   : formatted("{} ({})", card.hostname, card.file);
}

std::string cause_of(const CardFigures& card) {
  return std::string(card.cause ? name_of(*card.cause) : "");
}

std::string interval_of(const CardFigures& card) {
  if (!card.time_low_s || !card.time_high_s) return "";
  return plus_minus({card.time_s, *card.time_low_s, *card.time_high_s});
}

std::vector<std::string> summary_of(const Fleet& fleet) {
  std::set<std::string_view> slow;
  for (const Ranking& ranking : fleet.rankings) {
    for (const CardFigures& card : ranking.cards) {
      if (card.is_slow) slow.insert(card.file);
    }
  }
  std::vector<std::string> summary{
      formatted("Of {}, {}.", counted(fleet.files, "device"),
                slow.empty() ? "none is slow" : how_many_are(slow.size(), "slow"))};
  if (std::ranges::none_of(fleet.rankings, [](const Ranking& x) { return x.cards.size() > 1; }))
    summary.emplace_back("But no case ran on two devices of one model, so nothing is compared.");
  for (const std::string& each : fleet.missing_ranks)
    summary.push_back("Missing ranks: " + each + ".");
  std::set<std::string_view> troubled;
  for (const FileProblem& each : fleet.problems) troubled.insert(each.file);
  if (!troubled.empty())
    summary.push_back(formatted("{} {} a problem.", counted(troubled.size(), "file"),
                                troubled.size() == 1 ? "has" : "have"));
  return summary;
}

std::vector<Column> card_table(const Cards& cards) {
  const auto figure = [&](const char* heading, CardFigure field, auto format) {
    return column(heading, cards, [&](const CardFigures& x) {
      return x.*field ? format(*(x.*field)) : std::string();
    });
  };
  return {column("device", cards, place_of, true),
          column("time", cards, [](const CardFigures& x) { return format_si(x.time_s, "s"); }),
          column("95%", cards, interval_of),
          column("over median", cards,
                 [](const CardFigures& x) { return formatted("{:.3f}", x.slowdown); }),
          figure("cycles", &CardFigures::cycles, [](double x) { return format_si(x, ""); }),
          figure("clock", &CardFigures::clock_hz, format_mhz),
          figure("limit", &CardFigures::power_limit_w,
                 [](double x) { return formatted("{:.0f} W", x); }),
          figure("hottest", &CardFigures::temperature_c,
                 [](double x) { return formatted("{:.0f} °C", x); }),
          column("cause", cards, cause_of, true)};
}

std::vector<Column> card_sheet(const Fleet& fleet) {
  using Line = std::pair<const Ranking*, const CardFigures*>;
  std::vector<Line> lines;
  for (const Ranking& ranking : fleet.rankings) {
    for (const CardFigures& card : ranking.cards) lines.emplace_back(&ranking, &card);
  }
  const auto text = [&](const char* heading, auto field) {
    return column(
        heading, lines, [&](const Line& x) { return std::invoke(field, *x.second); }, true);
  };
  const auto number = [&](const char* heading, auto field) {
    return column(heading, lines, [&](const Line& x) {
      const std::optional<double> value = x.second->*field;
      return value ? formatted("{}", *value) : "";
    });
  };
  return {column(
              "model", lines, [](const Line& x) { return x.first->model; }, true),
          column(
              "name", lines, [](const Line& x) { return x.first->name; }, true),
          column(
              "regime", lines, [](const Line& x) { return name_of(x.first->regime); }, true),
          text("file", &CardFigures::file),
          text("hostname", &CardFigures::hostname),
          number("rank", &CardFigures::rank),
          text("uuid", [](const CardFigures& x) { return x.uuid.value_or(""); }),
          number("time_s", &CardFigures::time_s),
          number("slowdown", &CardFigures::slowdown),
          number("cycles", &CardFigures::cycles),
          number("clock_hz", &CardFigures::clock_hz),
          number("power_limit_w", &CardFigures::power_limit_w),
          number("temperature_c", &CardFigures::temperature_c),
          text("is_slow", [](const CardFigures& x) { return x.is_slow ? "true" : "false"; }),
          text("cause", cause_of),
          number("time_low_s", &CardFigures::time_low_s),
          number("time_high_s", &CardFigures::time_high_s)};
}

void add_entries(Listing& listing, const std::string& heading,
                 const std::vector<std::string>& entries) {
  if (!entries.empty()) listing.page.heading(heading);
  if (entries.size() > most_shown) listing.details.heading(heading + ", continued");
  for (std::size_t i = 0; i < entries.size(); ++i)
    (i < most_shown ? listing.page : listing.details).prose(entries[i], 2);
  if (entries.size() > most_shown)
    listing.page.prose(
        formatted("And {} more, which a report with -o lists.", entries.size() - most_shown), 2);
}

void add_ranking(Listing& listing, const Ranking& ranking) {
  const Cards& cards = ranking.cards;
  const std::string heading = formatted("{} on {}, {}, the slowest first", in_quotes(ranking.name),
                                        ranking.model, name_of(ranking.regime));
  listing.page.heading(heading);
  listing.page.table(card_table(
      {cards.begin(),
       cards.begin() + static_cast<std::ptrdiff_t>(std::min(cards.size(), most_shown))}));
  listing.page.prose(formatted(
      "The median of {} is {}. A device is slow if it takes over {} longer.", cards.size(),
      format_si(ranking.median_s, "s"), format_percent(ranking.threshold - 1)));
  if (cards.size() <= most_shown) return;
  listing.details.heading(formatted("{}: all {}", heading, cards.size()));
  listing.details.table(card_table(cards));
}

}  // namespace

Listing listing_of(const Fleet& fleet) {
  const std::vector<std::string> summary = summary_of(fleet);
  Listing listing{.title = "Survey of " + fleet.source,
                  .sheet = card_sheet(fleet),
                  .json = to_json(fleet, summary)};
  for (const std::string& sentence : summary) listing.page.answer(sentence);

  std::vector<std::string> slow;
  for (const Ranking& ranking : fleet.rankings) {
    for (const CardFigures& card : ranking.cards) {
      if (!card.is_slow) continue;
      slow.push_back(
          formatted("{} is {} than the median at {}: {}.", place_of(card),
                    speed_gap(1 / card.slowdown), in_quotes(ranking.name),
                    card.cause ? card.explanation : "nothing that was measured says why"));
      if (card.time_low_s && *card.time_low_s <= ranking.median_s)
        slow.back() += " Its own interval reaches the median, so measure it again for longer.";
    }
  }
  add_entries(listing, "Slow devices", slow);
  std::vector<std::string> problems;
  for (const FileProblem& each : fleet.problems)
    problems.push_back(formatted("{}: {}.", each.file, each.reason));
  add_entries(listing, "Files with a problem", problems);
  for (const Ranking& ranking : fleet.rankings) add_ranking(listing, ranking);
  return listing;
}

}  // namespace perclock::internal
