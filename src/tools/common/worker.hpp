#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

/// Starts this process's command again, with more words and one more variable. The child does not
/// outlive this process. With a log, its standard error goes there, and its standard output
/// nowhere. It inherits the descriptors in `kept`.
pid_t start_again(const std::vector<std::string>& more, const char* name, const std::string& value,
                  const std::optional<std::filesystem::path>& log = {},
                  const std::vector<int>& kept = {});

/// Returns their statuses, as waitpid gives them. A stop signal is passed on.
std::vector<int> wait_for(const std::vector<pid_t>& children);

struct WorkerEnd {
  std::string how;    ///< as in "exited with 0"
  std::string error;  ///< one of its own, which it could not put in the journal; or else empty
};

/// Runs the command again as a worker, which inherits the journal's descriptor.
WorkerEnd run_worker(int journal);

/// If this process is a worker, returns that descriptor, and sends its errors to its parent from
/// now on. It answers once, so that no child takes itself for one.
std::optional<int> become_worker();

}  // namespace perclock::internal
