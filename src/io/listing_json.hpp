#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "io/listing.hpp"

namespace perclock::internal {

std::string to_json(const PeakResult& result, const std::vector<std::string>& summary);
std::string to_json(const GpuSurvey& survey, const std::vector<std::string>& summary);
std::string to_json(const StallProfile& profile, const std::vector<std::string>& summary);
std::string to_json(const Inspection& inspection, const std::vector<std::string>& summary);
std::string to_json(const Diff& diff, const std::vector<std::string>& summary);
std::string to_json(const Fleet& fleet, const std::vector<std::string>& summary);

/// Empty if the text is not that of a listing. Throws InputError if it is a damaged one.
std::optional<Listing> listing_from_json(std::string_view text);

/// The peaks in a file that `perclock peak` wrote. Throws InputError, which names it.
MeasuredPeaks load_peaks(const std::filesystem::path& path);

}  // namespace perclock::internal
