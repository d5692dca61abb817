#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "bench/analysis/pairs.hpp"
#include "bench/store/journal.hpp"

namespace perclock::internal {

class JsonNode;

/// The text of a `perclock/1` result file, for any job.
std::string study_to_json(const Study& study);

/// The same without windows and telemetry, which are nearly all of its size.
std::string estimates_to_json(const Study& study);

/// Reads the file of any job, and analyses it again. Throws InputError.
Study read_study_file(const JsonNode& file);
Study study_from_json(std::string_view text);

/// One line of a journal.
std::string event_to_json(const Event& event);

/// Throws InputError, also if the event refers to an experiment or a case that `so_far` lacks.
Event event_from_json(std::string_view line, const Study* so_far = nullptr);

/// Throws InputError, which names the file.
Study load_study(const std::filesystem::path& path);

/// As an entry of a study's comparisons.
std::string pair_to_json(const Study& study, const Row& candidate, const Pair& pair);

}  // namespace perclock::internal
