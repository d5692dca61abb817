#include "runtime/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "core/format.hpp"
#include "core/text.hpp"
#include "perclock/error.hpp"
#include "runtime/shared_library.hpp"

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

int run_program(std::vector<std::string> words, const std::optional<std::filesystem::path>& log) {
  const std::vector<char*> arguments = argv_of(words);

  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, there is no status to wait for
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (log) {
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log->c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
  }
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw DeviceError(
        formatted("cannot start {}: {}", words[0], std::generic_category().message(error)));
  }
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
