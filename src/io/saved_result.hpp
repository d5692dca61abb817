#pragma once

// Reading a result file of any kind.

#include <filesystem>
#include <variant>

#include "core/nvbench.hpp"
#include "core/study.hpp"
#include "io/listing.hpp"

namespace perclock::internal {

using SavedResult = std::variant<Study, Listing, NvbenchRun>;

/// Reads a result file. Throws InputError, which names it.
SavedResult load_result(const std::filesystem::path& path);

/// For a result that is to be set beside those of other runs. Throws InputError, which names the
/// file, unless perclock timed cases in it that another run would time too.
const Study& repeatable_study(const SavedResult& result, const std::filesystem::path& path);

}  // namespace perclock::internal
