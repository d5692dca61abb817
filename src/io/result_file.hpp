#pragma once

#include <string>
#include <string_view>

#include "core/recording.hpp"
#include "core/result.hpp"

namespace perclock::internal {

/// The text of a `perclock/1` result file of one run.
std::string result_to_json(const Result& result);

/// What such a file recorded, ready to be analysed again. Throws InputError.
Recording recording_from_json(std::string_view text);

}  // namespace perclock::internal
