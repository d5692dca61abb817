#pragma once

// A study may be resumed only on the data that it began with.

#include <optional>
#include <string>

#include "bench/store/journal.hpp"

namespace perclock::internal {

/// Of the tensors that its cases read, the libraries that its plug-ins bring along, the user's
/// tuning table and the peak file. A plug-in's or a script's own fingerprint is part of the plan.
Fingerprints fingerprint_inputs(const Study& plan, const std::optional<std::string>& peak_path);

/// Throws InputError, which names what differs.
void require_same_inputs(const Fingerprints& before, const Fingerprints& now);

}  // namespace perclock::internal
