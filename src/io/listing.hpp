#pragma once

// The results that time no cases: those of peak, devices, stalls, inspect, diff and a survey;
// and nvbench's files.

#include <string>
#include <vector>

#include "core/diff.hpp"
#include "core/fleet.hpp"
#include "core/gpu_survey.hpp"
#include "core/inspection.hpp"
#include "core/nvbench.hpp"
#include "core/peak_result.hpp"
#include "core/stall_profile.hpp"
#include "io/page.hpp"

namespace perclock::internal {

/// Ready for every format.
struct Listing {
  std::string title;
  Page page;
  Page details;               ///< what a terminal leaves out
  std::vector<Column> sheet;  ///< for CSV; a column that is not left-aligned holds numbers
  std::string json;           ///< empty for nvbench's
};

Listing listing_of(const PeakResult& result);
Listing listing_of(const GpuSurvey& survey);
Listing listing_of(const StallProfile& profile);
Listing listing_of(const Inspection& inspection);
Listing listing_of(const Diff& diff);
Listing listing_of(const Fleet& fleet);
Listing listing_of(const NvbenchRun& run);

}  // namespace perclock::internal
