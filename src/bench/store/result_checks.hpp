#pragma once

// What analysis and reports take for granted in a `perclock/1` file, beyond its keys' types. No
// rule may refuse a file that a release can write. Each function throws DamagedKey.

#include <span>

#include "bench/model/study.hpp"
#include "bench/store/json_node.hpp"

namespace perclock::internal {

/// A window, and where the file lists it.
struct StoredWindow {
  std::size_t index = 0;
  Window window;
  JsonNode node;
};

/// The recording is that of `run`, without its windows, which are sorted by index.
void check_run(JsonNode run, const Recording& recording, std::span<const StoredWindow> windows);

// Parts of a run that other formats hold too.
/// A file that is meant to be shared may leave out which GPU it was.
void check_environment(JsonNode environment, bool may_be_anonymous = false);
void check_telemetry(JsonNode telemetry);

// The parts of a study, in a result file or in its progress. The last two are held against the
// study's experiments.
void check_experiment(JsonNode experiment);
const Experiment& experiment_named_by(JsonNode part, const Study& study);
void check_group(JsonNode group, const Study& study);

}  // namespace perclock::internal
