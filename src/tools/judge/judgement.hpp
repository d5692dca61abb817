#pragma once

// What the judge found. python/perclock/_judge runs the submissions, and gives their timed calls.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bench/model/enums.hpp"
#include "bench/report/report.hpp"

namespace perclock::internal {

inline constexpr std::string_view judge_schema = "perclock-judge/1";

/// Those of a comparison, and one more.
PERCLOCK_ENUM(JudgedVerdict, faster, slower, same, unresolved, invalid, failed)

/// Of a call of the reference and one of the submission, on the same inputs.
struct Round {
  double reference_s = 0;
  double submission_s = 0;
  std::optional<double> cycle_speedup;
};

/// `candidates` share the chance that an interval misses.
struct JudgeRules {
  double margin = 0;
  int candidates = 1;
};

struct JudgedTiming {
  JudgedVerdict verdict = JudgedVerdict::unresolved;
  Estimate speedup;
  std::optional<Estimate> cycle_speedup;
  double time_s = 0;
  double reference_time_s = 0;
  bool is_precise = false;  ///< more rounds would not be worth their time
};

/// Each round is followed by its mirror, and there are at least two such pairs.
JudgedTiming judge_timing(const std::vector<Round>& rounds, const JudgeRules& rules);

struct Submission {
  std::string name;
  std::string file;
  JudgedVerdict verdict = JudgedVerdict::failed;
  std::optional<std::string> code;
  std::optional<std::string> reason;
  std::optional<int> rank;
  std::optional<Estimate> speedup;
  std::optional<Estimate> cycle_speedup;
  std::optional<double> time_s;
  std::optional<double> reference_time_s;
  std::optional<double> host_s;
  std::optional<std::string> baseline;
  std::optional<std::string> launch;
  std::optional<double> error;
  std::optional<double> tolerance;
  int calls = 0;
  double setup_s = 0;
  double judging_s = 0;
  std::string log;
};

struct Judgement {
  std::string problem;
  std::optional<std::string> weak;  ///< why the problem is
  std::string device;
  std::uint64_t seed = 0;
  double margin = 0;
  bool complete = true;
  std::vector<Submission> submissions;  ///< in the order given
};

/// A rank is one more than the number of submissions that are clearly faster, so ties share it.
void rank_submissions(Judgement& judgement);

Judgement read_judgement(const JsonNode& file);
Judgement judgement_from_json(std::string_view text);
Listing listing_of(const Judgement& judgement);
std::string to_json(const Judgement& judgement, const std::vector<std::string>& summary);

}  // namespace perclock::internal
