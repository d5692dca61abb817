#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/fleet.hpp"
#include "core/study.hpp"

namespace perclock::internal {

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

}  // namespace perclock::internal
