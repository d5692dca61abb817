#pragma once

// The files of a model's folder that are not its weights.

#include <filesystem>
#include <string>
#include <vector>

#include "tools/convert/plan.hpp"

namespace perclock::internal {

/// Throws InputError if the folder has no config.json that can be read.
std::string model_type_in(const std::filesystem::path& source);

/// The config for the converted weights, and copies of the tokenizer, licence and the like.
void write_model_files(const std::filesystem::path& source, const std::filesystem::path& folder,
                       const ConvertPlan& plan);

/// The source's files and folders that are neither converted nor copied, but for hidden ones.
std::vector<std::string> entries_left_behind(const Checkpoint& checkpoint,
                                             const std::filesystem::path& folder);

}  // namespace perclock::internal
