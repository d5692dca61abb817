#pragma once

// What `report` finds in a folder of results from many devices. docs/fleet.md gives the rules.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/environment.hpp"
#include "core/settings.hpp"

namespace perclock::internal {

enum class SlowCause : std::uint8_t { neighbour, power_limit, heat, clock, cycles };
constexpr auto names(SlowCause /*tag*/) {
  return name_list("neighbour", "power_limit", "heat", "clock", "cycles");
}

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

}  // namespace perclock::internal
