#pragma once

// What the report of each listing takes for granted, beyond its keys' types. No rule may refuse a
// file that a release can write. Each function throws DamagedKey.

#include "io/json_node.hpp"

namespace perclock::internal {

/// But for its sustained runs, which are read as any run is.
void check_peak_file(JsonNode file);
void check_devices_file(JsonNode file);
void check_stalls_file(JsonNode file);
void check_inspect_file(JsonNode file);
void check_diff_file(JsonNode file);
void check_fleet_file(JsonNode file);

}  // namespace perclock::internal
