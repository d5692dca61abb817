#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

/// Starts this process's command again, with more words and one more variable. The child does not
/// outlive this process. With a log, its standard error goes there, and its standard output
/// nowhere.
pid_t start_again(const std::vector<std::string>& more, const char* name, const std::string& value,
                  const std::optional<std::filesystem::path>& log = {});

/// Returns their statuses, as waitpid gives them. A stop signal is passed on.
std::vector<int> wait_for(const std::vector<pid_t>& children);

/// Runs the command again as a worker. Returns how it ended, as in "exited with 0".
std::string run_worker(const std::filesystem::path& journal);

/// Empty unless this process is a worker. It answers once, so that no child takes itself for one.
std::optional<std::filesystem::path> journal_of_this_worker();

}  // namespace perclock::internal
