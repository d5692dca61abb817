#pragma once

// What `report` finds in a folder of results from many devices. docs/guides/survey.md gives the
// rules.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/model/enums.hpp"
#include "bench/model/environment.hpp"
#include "bench/model/settings.hpp"
#include "bench/model/study.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(SlowCause, neighbour, power_limit, heat, clock, cycles)

/// One device at one case.
struct CardFigures {
  std::string file;
  std::string hostname;
  std::optional<int> rank;
  std::optional<std::string> uuid;
  double time_s = 0;
  std::optional<double> time_low_s;  ///< the ends of its own 95% interval
  std::optional<double> time_high_s;
  std::optional<double> cycles;
  std::optional<double> clock_hz;
  std::optional<double> clock_sensitivity;
  std::optional<double> power_limit_w;
  std::optional<double> temperature_c;  ///< the highest
  bool slowed_by_heat = false;
  bool shared = false;

  // Against the others.
  double slowdown = 1;  ///< its time over the median
  bool is_slow = false;
  std::optional<SlowCause> cause;
  std::string explanation;
};

/// The devices of one model, at one case in one regime, the slowest first.
struct Ranking {
  std::string model;
  std::string name;
  Regime regime = Regime::sustained;
  double median_s = 0;
  double threshold = 0;  ///< the slowdown beyond which one is slow
  std::vector<CardFigures> cards;
};

struct FileProblem {
  std::string file;
  std::string reason;
};

struct Fleet {
  std::string source;
  std::size_t files = 0;                   ///< that gave a figure
  std::vector<std::string> missing_ranks;  ///< such as "3, 8 to 15 of 16 (mpirun)"
  std::vector<FileProblem> problems;
  std::vector<Ranking> rankings;
};

struct MemberFigure {
  Ranking ranking;   ///< with its one card
  std::string work;  ///< equal for cases whose times can be compared
};

/// The little that a survey keeps of one file, so that thousands fit in memory.
struct FleetMember {
  std::optional<Rank> rank;
  std::string hostname;
  std::vector<MemberFigure> figures;
  std::vector<FileProblem> problems;
};

FleetMember member_of(const Study& study, const std::string& file);

Fleet survey_fleet(std::vector<FleetMember> members, std::string source);

inline constexpr std::string_view fleet_schema = "perclock-fleet/1";

Listing listing_of(const Fleet& fleet);
std::string to_json(const Fleet& fleet, const std::vector<std::string>& summary);
Listing read_fleet_file(const JsonNode& file);

}  // namespace perclock::internal
