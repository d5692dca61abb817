#pragma once

// The parts of a run's file that a study's file is built from.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "bench/store/result_fields.hpp"

namespace perclock::internal {

inline constexpr std::string_view result_schema = "perclock/1";

// Windows and telemetry are the raw data, and nearly all of a file's size.
Json result_json(const Result& result, bool raw_data);
Json measurement_json(const Recording& recording, const Measurement& measurement, bool raw_data);
Json comparison_json(const std::string& baseline, const std::string& candidate,
                     const Comparison& comparison);

/// Throws DamagedKey unless analysis can trust it.
Recording read_recording(JsonNode run);

std::string pretty(const Json& json);

/// Parses a file of any format for `read`. Throws InputError, which names the file.
void read_result_file(const std::filesystem::path& path, const std::function<void(JsonNode)>& read);

/// Whether the file's schema is that one, or another version of it.
bool is_version_of(JsonNode file, std::string_view schema);
void expect_schema(JsonNode file, std::string_view schema);

/// Whether it is what nvbench's --json writes.
bool is_from_nvbench(JsonNode file);

}  // namespace perclock::internal
