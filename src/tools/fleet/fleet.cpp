#include "tools/fleet/fleet.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "base/format.hpp"
#include "bench/analysis/comparison.hpp"
#include "bench/analysis/telemetry.hpp"
#include "bench/model/result.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/model/wording.hpp"
#include "bench/stats/interval.hpp"

namespace perclock::internal {
namespace {

std::optional<double> value_of(const Known<Estimate>& x) {
  return x ? std::optional(x->value) : std::nullopt;
}

std::optional<double> highest_temperature_c(const Recording& recording) {
  std::optional<double> highest;
  if (!recording.telemetry) return highest;
  for (const TelemetrySample& each : recording.telemetry->samples)
    highest = std::max(highest, each.temperature_c);
  return highest;
}

CardFigures figures_of(const Row& row, const std::string& file) {
  const Recording& recording = row.result->recording;
  const Environment& environment = recording.environment;
  const Measurement& m = *row.measurement;
  const auto end = [&](double x) {
    return has_interval(*m.time_s) ? std::optional(x) : std::nullopt;
  };
  return {.file = file,
          .hostname = environment.hostname,
          .rank = environment.rank ? std::optional(environment.rank->index) : std::nullopt,
          .uuid = environment.device.uuid.optional(),
          .time_s = m.time_s->value,
          .time_low_s = end(m.time_s->low),
          .time_high_s = end(m.time_s->high),
          .cycles = value_of(m.cycles),
          .clock_hz = counts_a_true_clock(recording) ? value_of(m.clock_hz) : std::nullopt,
          .clock_sensitivity = value_of(m.clock_sensitivity),
          .power_limit_w = environment.device.power_limit_w.optional(),
          .temperature_c = highest_temperature_c(recording),
          .slowed_by_heat = is_slowed_by_heat(recording),
          .shared = has_finding(*row.result, FindingCode::shared_device)};
}

// Of the values that are known. Of two it is the lower, or with `upper` the higher.
template <class Figure>
std::optional<double> median_of(const std::vector<CardFigures>& cards, Figure figure,
                                bool upper = false) {
  std::vector<double> values;
  for (const CardFigures& each : cards) {
    if (const std::optional<double> value = std::invoke(figure, each)) values.push_back(*value);
  }
  return values.empty() ? std::nullopt : std::optional(median(values, upper));
}

struct Typical {
  std::optional<double> cycles;
  std::optional<double> clock_hz;
  std::optional<double> power_limit_w;
  std::optional<double> clock_sensitivity;
};

// The cycles of memory-bound work fall with the clock, so the clock is weighted by its sensitivity.
void explain(CardFigures& card, const Typical& typical) {
  const auto blame = [&](SlowCause cause, std::string why) {
    card.cause = cause;
    card.explanation = std::move(why);
  };
  const double clock_ratio =
      card.clock_hz && typical.clock_hz ? *card.clock_hz / *typical.clock_hz : 1;
  const bool is_the_clock =
      -typical.clock_sensitivity.value_or(1) * std::log(clock_ratio) > std::log(card.slowdown) / 2;
  const std::string clock = formatted("its clock is {}", ratio_gap(clock_ratio, "higher", "lower"));
  if (card.shared && !is_the_clock) {
    blame(SlowCause::neighbour, "another process used the GPU");
  } else if (is_the_clock && card.power_limit_w && typical.power_limit_w &&
             *card.power_limit_w < *typical.power_limit_w) {
    blame(SlowCause::power_limit,
          formatted("{}, under a limit of {:.0f} W where most have {:.0f} W", clock,
                    *card.power_limit_w, *typical.power_limit_w));
  } else if (card.slowed_by_heat) {
    blame(SlowCause::heat,
          "NVML says that heat or the board slowed it" +
              (card.temperature_c ? formatted(", at up to {:.0f} °C", *card.temperature_c) : ""));
  } else if (is_the_clock) {
    blame(SlowCause::clock, clock);
  } else if (card.cycles && typical.cycles &&
             (card.clock_hz || *card.cycles > *typical.cycles * std::sqrt(card.slowdown))) {
    blame(SlowCause::cycles, formatted("it needs {} cycles, and the clock does not explain the gap",
                                       ratio_gap(*card.cycles / *typical.cycles, "more", "fewer")));
  }
}

void rank_cards(Ranking& ranking) {
  constexpr double least_gap = 0.03;
  constexpr double deviations = 4 * 1.4826;  // four standard deviations, from a median deviation
  std::vector<CardFigures>& cards = ranking.cards;
  ranking.median_s = median_of(cards, &CardFigures::time_s).value_or(0);
  for (CardFigures& each : cards) each.slowdown = each.time_s / ranking.median_s;
  const double deviation = median_of(cards, [](const CardFigures& x) {
                             return std::abs(std::log(x.slowdown));
                           }).value_or(0);
  ranking.threshold = std::max(1 + least_gap, std::exp(deviations * deviation));
  // The deviation of a few cards is too uncertain to explain a wide gap.
  constexpr std::size_t enough_cards = 16;
  if (cards.size() < enough_cards)
    ranking.threshold = std::min(ranking.threshold, 1 + 2 * least_gap);
  const Typical typical{median_of(cards, &CardFigures::cycles),
                        median_of(cards, &CardFigures::clock_hz, /*upper=*/true),
                        median_of(cards, &CardFigures::power_limit_w, /*upper=*/true),
                        median_of(cards, &CardFigures::clock_sensitivity)};
  for (CardFigures& each : cards) {
    each.is_slow = each.slowdown > ranking.threshold;
    if (each.is_slow) explain(each, typical);
  }
  std::ranges::sort(cards, [](const CardFigures& a, const CardFigures& b) {
    return std::tie(b.time_s, a.file) < std::tie(a.time_s, b.file);
  });
}

std::string gaps_in(const std::set<int>& seen, int count) {
  std::vector<std::string> gaps;
  int next = 0;
  const auto skip_to = [&](int rank) {
    if (rank > next)
      gaps.push_back(rank == next + 1 ? std::to_string(next)
                                      : formatted("{} to {}", next, rank - 1));
  };
  for (const int rank : seen) {
    if (rank < 0 || rank >= count) continue;
    skip_to(rank);
    next = rank + 1;
  }
  skip_to(count);
  return joined(gaps, ", ");
}

// `--device all` counts its ranks on each machine.
std::vector<std::string> missing_ranks(const std::vector<FleetMember>& members) {
  std::map<std::pair<std::string, int>, std::set<int>> launches;
  for (const FleetMember& each : members) {
    if (!each.rank) continue;
    const std::string& launcher = each.rank->launcher;
    launches[{launcher == all_devices_launcher ? launcher + " on " + each.hostname : launcher,
              each.rank->count}]
        .insert(each.rank->index);
  }
  std::vector<std::string> missing;
  for (const auto& [launch, seen] : launches) {
    if (const std::string gaps = gaps_in(seen, launch.second); !gaps.empty())
      missing.push_back(formatted("{} of {} ({})", gaps, launch.second, launch.first));
  }
  return missing;
}

std::string work_of(const Row& row) {
  const Description& work = row.its_case->description;
  return formatted("{} {} {} {} {}", work.flops.value_or(0), work.bytes.value_or(0),
                   work.arithmetic ? name_of(work.arithmetic->dtype) : "",
                   name_of(row.measurement->cache), row.its_case->launch == Launch::direct);
}

// Puts each figure with those that it can be compared with.
class Rankings {
 public:
  explicit Rankings(Fleet& fleet) : fleet_(fleet) {}

  // False if it is left out.
  bool enter(MemberFigure figure) {
    Ranking& own = figure.ranking;
    CardFigures card = std::move(own.cards.front());
    own.cards.clear();
    auto& by_work = places_[{own.model, own.name, own.regime}];
    const auto [place, is_new] = by_work.try_emplace(figure.work, fleet_.rankings.size());
    if (card.uuid) {
      const auto [first, is_first] = files_.try_emplace({place->second, *card.uuid}, card.file);
      if (!is_first) {
        note(card, own, formatted(" ran on the same GPU as in {}, and is left out", first->second));
        return false;
      }
    }
    if (is_new) fleet_.rankings.push_back(std::move(own));
    fleet_.rankings[place->second].cards.push_back(std::move(card));
    return true;
  }

  // Where one case has several rankings, those outside the largest.
  void note_strays() {
    const auto size_of = [&](const auto& place) {
      return fleet_.rankings[place.second].cards.size();
    };
    for (const auto& [its_case, by_work] : places_) {
      const std::size_t largest = std::ranges::max_element(by_work, {}, size_of)->second;
      for (const auto& [work, place] : by_work) {
        if (place == largest) continue;
        for (const CardFigures& card : fleet_.rankings[place].cards) {
          note(card, fleet_.rankings[place],
               " differs from other files' in its size, type, cache state or way of timing, and is "
               "ranked apart");
        }
      }
    }
  }

 private:
  void note(const CardFigures& card, const Ranking& ranking, const std::string& reason) {
    fleet_.problems.push_back({card.file, in_quotes(ranking.name) + reason});
  }

  using Case = std::tuple<std::string, std::string, Regime>;

  Fleet& fleet_;
  std::map<Case, std::map<std::string, std::size_t>> places_;         // by work
  std::map<std::pair<std::size_t, std::string>, std::string> files_;  // by ranking and UUID
};

}  // namespace

FleetMember member_of(const Study& study, const std::string& file) {
  FleetMember member;
  if (!study.groups.empty()) {
    member.rank = study.groups[0].result.recording.environment.rank;
    member.hostname = study.groups[0].result.recording.environment.hostname;
  }
  const auto note = [&](std::string reason) {
    member.problems.push_back({file, std::move(reason)});
  };
  if (study.stop) note("it is incomplete, and what it measured counts: " + study.stop->message);
  for (const Failure& each : study.failures)
    note(formatted("{} failed: {}", in_quotes(each.name), each.message));
  for (const Row& row : distinct_rows_of(study)) {
    const Measurement& m = *row.measurement;
    if (m.regime != deciding_regime(*row.result) || !m.time_s) continue;
    const std::string name =
        full_name(study, study.groups[row.group].experiment, row.planned->name);
    if (is_invalid(row.result->recording, m.case_index)) {
      note(in_quotes(name) + " gave a wrong output, or did no work");
      continue;
    }
    member.figures.push_back({{.model = row.result->recording.environment.device.name,
                               .name = name,
                               .regime = m.regime,
                               .cards = {figures_of(row, file)}},
                              work_of(row)});
  }
  return member;
}

Fleet survey_fleet(std::vector<FleetMember> members, std::string source) {
  Fleet fleet{.source = std::move(source), .missing_ranks = missing_ranks(members)};
  Rankings rankings(fleet);
  for (FleetMember& member : members) {
    std::ranges::move(member.problems, std::back_inserter(fleet.problems));
    bool counts = false;
    for (MemberFigure& each : member.figures) counts |= rankings.enter(std::move(each));
    fleet.files += counts ? 1 : 0;
  }
  rankings.note_strays();
  std::ranges::for_each(fleet.rankings, rank_cards);
  return fleet;
}

}  // namespace perclock::internal
