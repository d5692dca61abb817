#include "cli/worker.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <vector>

#include "app/options.hpp"
#include "cli/console.hpp"
#include "core/format.hpp"

namespace perclock::internal {
namespace {

constexpr const char* variable = "PERCLOCK_WORKER_JOURNAL";

pid_t start_worker(const std::filesystem::path& journal) {
  std::vector<std::string> words = this_command();
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t parent = getpid();
  setenv(variable, journal.c_str(), /*replace=*/1);
  const pid_t worker = fork();
  if (worker == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) execv("/proc/self/exe", arguments.data());
    _exit(127);
  }
  unsetenv(variable);
  if (worker < 0)
    throw DeviceError("cannot start a process: " + std::generic_category().message(errno));
  return worker;
}

}  // namespace

std::string run_worker(const std::filesystem::path& journal) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const pid_t worker = start_worker(journal);
  int status = 0;
  for (bool told = false; waitpid(worker, &status, WNOHANG) == 0; sleep_for(0.02)) {
    if (stop_signal_caught() && !std::exchange(told, true)) kill(worker, SIGTERM);
  }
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
