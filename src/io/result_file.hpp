#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/recording.hpp"
#include "core/result.hpp"

namespace perclock::internal {

/// The text of a `perclock/1` result file.
std::string result_to_json(const Result& result);

/// The same without windows and telemetry, which are nearly all of its size.
std::string estimates_to_json(const Result& result);

/// Writes a result file atomically. Throws InputError or std::system_error.
void save_result(const Result& result, const std::filesystem::path& path);

/// What a result file recorded, ready to be analysed again. Throws InputError.
Recording recording_from_json(std::string_view text);

}  // namespace perclock::internal
