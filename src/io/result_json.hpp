#pragma once

// The parts of a run's file that a study's file is built from.

#include <functional>
#include <string>
#include <string_view>

#include "io/result_fields.hpp"

namespace perclock::internal {

inline constexpr std::string_view result_schema = "perclock/1";

// Windows and telemetry are the raw data, and nearly all of a file's size.
Json result_json(const Result& result, bool raw_data);
Json measurement_json(const Recording& recording, const Measurement& measurement, bool raw_data);
Json comparison_json(const Recording& recording, const Comparison& comparison);

/// Throws DamagedKey unless analysis can trust it.
Recording read_recording(JsonNode run);

std::string pretty(const Json& json);

/// `read_json`, once it has checked the schema.
void read_result_file(std::string_view text, const std::function<void(JsonNode)>& read,
                      std::string_view schema = result_schema);

}  // namespace perclock::internal
