#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/fleet/fleet.hpp"

namespace perclock::internal {

/// Each file, and the .json files in each folder, once and in order. Throws InputError.
std::vector<std::filesystem::path> result_files_in(const std::vector<std::string>& paths);

/// A file that cannot be read is listed, and the rest count. Throws InputError if none does.
Fleet survey_files(const std::vector<std::filesystem::path>& files, const std::string& source);

}  // namespace perclock::internal
