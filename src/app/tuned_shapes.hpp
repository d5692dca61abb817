#pragma once

// How a tuning of `nvfp4` fills the dispatcher's table.

#include <filesystem>

#include "app/conductor.hpp"

namespace perclock::internal {

/// Throws InputError unless the tuning chooses among variants alone, and the table can take its
/// pick.
void check_tuning_table(const std::filesystem::path& path, const StudyRequest& request);

/// The dispatcher may already be told to read a table that does not exist yet.
void start_table_if_in_use(const std::filesystem::path& path);

/// Enters the tuning's pick, if it has one, and notes that in the study.
void enter_pick(const std::filesystem::path& path, Study& study);

}  // namespace perclock::internal
