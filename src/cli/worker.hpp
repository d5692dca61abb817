#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace perclock::internal {

/// Starts this process's command again as a worker, and waits for it. A stop signal is passed on,
/// and the worker does not outlive this process. Returns how it ended, as in "exited with 0".
std::string run_worker(const std::filesystem::path& journal);

/// Empty unless this process is a worker. It answers once, so that no child takes itself for one.
std::optional<std::filesystem::path> journal_of_this_worker();

}  // namespace perclock::internal
