#pragma once

#include <string_view>
#include <vector>

#include "tools/stalls/profile.hpp"

namespace perclock::internal {

/// Reads what `ncu --page source --print-source sass --csv` prints: one kernel or more, none empty.
/// Throws InputError with the cause alone if it is another table, or is cut short.
std::vector<KernelCapture> read_ncu_csv(std::string_view text);

}  // namespace perclock::internal
