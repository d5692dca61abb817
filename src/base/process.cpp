#include "base/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>
#include <tuple>

#include "base/cuda/shared_library.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

std::optional<std::filesystem::path> find_tool(const std::string& name) {
  const char* const path = std::getenv("PATH");
  std::vector<std::filesystem::path> folders;
  for (const std::string_view folder : split(path != nullptr ? path : "", ':')) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  for (const std::string& libraries : toolkit_library_folders())
    folders.push_back((std::filesystem::path(libraries) / "../bin").lexically_normal());
  folders.emplace_back(PERCLOCK_DISASSEMBLER_DIR);
  for (const std::filesystem::path& folder : folders) {
    std::error_code error;
    if (is_regular_file(folder / name, error) && access((folder / name).c_str(), X_OK) == 0)
      return folder / name;
  }
  return std::nullopt;
}

std::vector<char*> argv_of(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  return arguments;
}

pid_t spawn(Program program) {
  const std::vector<char*> arguments = argv_of(program.words);
  const auto redirect = [](const std::optional<std::filesystem::path>& path, int descriptor) {
    if (path) dup2(open(path->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), descriptor);
  };
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  const std::string failure = "cannot start " + program.executable + "\n";
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0)
    throw DeviceError("cannot start a process: " + std::generic_category().message(errno));
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int each : program.inherited) fcntl(each, F_SETFD, 0);
  redirect(program.log, STDERR_FILENO);
  redirect(program.output, STDOUT_FILENO);
  if (program.joins_outputs) dup2(STDERR_FILENO, STDOUT_FILENO);
  if (getppid() == parent) execv(program.executable.c_str(), arguments.data());
  std::ignore = write(STDERR_FILENO, failure.data(), failure.size());
  _exit(127);
}

int run_program(std::vector<std::string> words, const std::optional<std::filesystem::path>& log) {
  const pid_t child = spawn({.words = std::move(words), .log = log, .joins_outputs = true});
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

ScratchFolder::ScratchFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "perclock-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw DeviceError(
        formatted("cannot make {}: {}", pattern, std::generic_category().message(errno)));
  }
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

std::string ScratchFolder::read(const std::string& name) const {
  std::ostringstream text;
  text << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace perclock::internal
