#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "core/result.hpp"

namespace perclock::internal {

/// The answer in words, then tables, findings and how it was measured. All is fitted to
/// `width`; without one, as in a pipe, each sentence keeps its own line.
std::string render_for_terminal(const Result& result, std::optional<std::size_t> width);

}  // namespace perclock::internal
