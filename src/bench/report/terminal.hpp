#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "bench/model/study.hpp"
#include "bench/report/page.hpp"
#include "bench/report/sections.hpp"

namespace perclock::internal {

// All is fitted to `width`; without one, as in a pipe, each sentence keeps its own line.

/// The answer in words, then tables, findings and how it was measured.
std::string render_for_terminal(const Study& study, std::optional<std::size_t> width,
                                Length length = Length::brief);
std::string render_for_terminal(const Page& page, std::optional<std::size_t> width);

}  // namespace perclock::internal
