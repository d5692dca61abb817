#include "tools/common/worker.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <span>
#include <system_error>
#include <vector>

#include "base/format.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/run/options.hpp"
#include "tools/common/console.hpp"
#include "tools/common/resource_limits.hpp"

namespace perclock::internal {
namespace {

constexpr const char* variable = "PERCLOCK_WORKER";  // the descriptors of the journal and the pipe

// It needs no disk, and so can say that the disk is full.
class ErrorPipe {
 public:
  ErrorPipe() {
    if (pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot start a process");
  }
  ErrorPipe(const ErrorPipe&) = delete;
  ErrorPipe& operator=(const ErrorPipe&) = delete;
  ~ErrorPipe() {
    for (const int each : ends_) close(each);
  }

  int write_end() const { return ends_[1]; }

  std::string contents() const {
    std::string text(PIPE_BUF, '\0');
    text.resize(std::max<ssize_t>(read(ends_[0], text.data(), text.size()), 0));
    return text;
  }

 private:
  std::array<int, 2> ends_{};
};

}  // namespace

pid_t start_again(const std::vector<std::string>& more, const char* name, const std::string& value,
                  const std::optional<std::filesystem::path>& log, const std::vector<int>& kept) {
  Program program{
      .words = this_command(), .executable = "/proc/self/exe", .log = log, .inherited = kept};
  program.words.insert(std::ranges::find(program.words, "--"), more.begin(), more.end());
  if (log) program.output = "/dev/null";
  setenv(name, value.c_str(), /*replace=*/1);
  const pid_t child = spawn(std::move(program));
  unsetenv(name);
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

WorkerEnd run_worker(int journal) {
  const ErrorPipe errors;
  const int status =
      wait_for({start_again({}, variable, formatted("{},{}", journal, errors.write_end()), {},
                            {journal, errors.write_end()})})[0];
  if (!WIFSIGNALED(status))
    return {formatted("exited with {}", WEXITSTATUS(status)), errors.contents()};
  // Whoever killed it may be about to kill this process too, and then no case is at fault.
  if (WTERMSIG(status) == SIGKILL) sleep_for(0.5);
  return {formatted("was killed: {}", strsignal(WTERMSIG(status))), errors.contents()};
}

std::optional<int> become_worker() {
  const char* const value = std::getenv(variable);
  if (value == nullptr) return std::nullopt;
  std::vector<int> descriptors;
  for (const std::string_view each : split(value, ',')) {
    descriptors.push_back(static_cast<int>(parse_count(each, 0, INT_MAX)));
    fcntl(descriptors.back(), F_SETFD, FD_CLOEXEC);
  }
  unsetenv(variable);
  send_errors_to(descriptors.back());
  return descriptors.front();
}

}  // namespace perclock::internal
