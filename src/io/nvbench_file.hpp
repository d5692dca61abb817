#pragma once

#include <optional>
#include <string_view>

#include "core/nvbench.hpp"

namespace perclock::internal {

/// Empty if the text is not what nvbench's --json writes. Throws InputError if it is a damaged one.
std::optional<NvbenchRun> nvbench_from_json(std::string_view text);

}  // namespace perclock::internal
