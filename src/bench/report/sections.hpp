#pragma once

// The parts that reports are put together from. One with nothing to say adds nothing.

#include <cstdint>

#include "bench/model/study.hpp"
#include "bench/report/page.hpp"

namespace perclock::internal {

/// A brief list stops after a few entries of a kind, and counts the rest.
enum class Length : std::uint8_t { brief, whole };

// sections.cpp
void add_answer(Page& page, const Study& study);
void add_failures(Page& page, const Study& study, Length length);
void add_findings(Page& page, const Study& study, Length length);
void add_fixed_clock(Page& page, const Study& study);

/// Only the findings that bear on the answer. Returns how many it left out.
std::size_t add_main_findings(Page& page, const Study& study);

// step_section.cpp: where the time of one call goes, kernel by kernel
void add_steps(Page& page, const Study& study, Length length);

// figure_sections.cpp
void add_overview(Page& page, const Study& study);  ///< one table, of the deciding regime
void add_figures(Page& page, const Study& study);

// context_sections.cpp
void add_operands(Page& page, const Study& study);
void add_environment(Page& page, const Study& study);
void add_environment(Page& page, const Environment& environment,
                     std::string heading = "Environment");
void add_command(Page& page, const std::vector<std::string>& command);
void add_limits(Page& page, const Study& study);

}  // namespace perclock::internal
