#pragma once

// How a tuning of `nvfp4` fills the dispatcher's table.

#include <filesystem>

#include "app/conductor.hpp"

namespace perclock::internal {

/// Throws InputError unless the tuning chooses among variants alone, and the table can take its
/// pick. One that does not exist is started now if the dispatcher is already told to read it.
void open_tuning_table(const std::filesystem::path& path, const StudyRequest& request);

/// Enters the tuning's pick, if it has one, and notes that in the study.
void enter_pick(const std::filesystem::path& path, Study& study);

}  // namespace perclock::internal
