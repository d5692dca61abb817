#pragma once

#include <cstdint>
#include <string>

#include "core/case.hpp"

namespace perclock::internal {

/// The check of one element that must be exactly right.
Check check_equal(const std::string& what, std::uint64_t found, std::uint64_t expected);

}  // namespace perclock::internal
