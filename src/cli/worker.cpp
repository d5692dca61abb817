#include "cli/worker.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <span>
#include <system_error>
#include <vector>

#include "app/options.hpp"
#include "cli/console.hpp"
#include "core/format.hpp"
#include "runtime/process.hpp"

namespace perclock::internal {
namespace {

constexpr const char* variable = "PERCLOCK_WORKER_JOURNAL";

}  // namespace

pid_t start_again(const std::vector<std::string>& more, const char* name, const std::string& value,
                  const std::optional<std::filesystem::path>& log) {
  std::vector<std::string> words = this_command();
  words.insert(std::ranges::find(words, "--"), more.begin(), more.end());
  const std::vector<char*> arguments = argv_of(words);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t parent = getpid();
  setenv(name, value.c_str(), /*replace=*/1);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (log) {
      dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
      dup2(open(log->c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
    }
    if (getppid() == parent) execv("/proc/self/exe", arguments.data());
    _exit(127);
  }
  unsetenv(name);
  if (child < 0)
    throw DeviceError("cannot start a process: " + std::generic_category().message(errno));
  return child;
}

std::vector<int> wait_for(const std::vector<pid_t>& children) {
  std::vector<int> statuses(children.size());
  bool told = false;
  for (std::size_t i = 0; i < children.size(); ++i) {
    for (; waitpid(children[i], &statuses[i], WNOHANG) == 0; sleep_for(0.02)) {
      if (!stop_signal_caught() || std::exchange(told, true)) continue;
      for (const pid_t each : std::span(children).subspan(i)) kill(each, SIGTERM);
    }
  }
  return statuses;
}

std::string run_worker(const std::filesystem::path& journal) {
  const int status = wait_for({start_again({}, variable, journal)})[0];
  if (!WIFSIGNALED(status)) return formatted("exited with {}", WEXITSTATUS(status));
  // Whoever killed it may be about to kill this process too, and then no case is to blame.
  if (WTERMSIG(status) == SIGKILL) sleep_for(0.5);
  return formatted("was killed: {}", strsignal(WTERMSIG(status)));
}

std::optional<std::filesystem::path> journal_of_this_worker() {
  const char* const value = std::getenv(variable);
  if (value == nullptr) return std::nullopt;
  std::filesystem::path path = value;
  unsetenv(variable);
  return path;
}

}  // namespace perclock::internal
