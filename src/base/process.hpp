#pragma once

// Starts other programs. No shell is involved, so every word reaches them as it is.

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

/// Looks on the PATH, and then where CUDA toolkits and NVIDIA's packages put their programs.
std::optional<std::filesystem::path> find_tool(const std::string& name);

/// An argv array: pointers into the words, and then a null one.
std::vector<char*> argv_of(std::vector<std::string>& words);

struct Program {
  std::vector<std::string> words;
  std::string executable = words.front();
  std::optional<std::filesystem::path> log;     ///< takes its standard error
  std::optional<std::filesystem::path> output;  ///< takes its standard output
  bool joins_outputs = false;                   ///< or that goes where its standard error does
  std::vector<int> inherited;                   ///< descriptors
};

/// The child does not outlive this thread. It exits with 127 if the program cannot be run.
pid_t spawn(Program program);

/// Waits for the program, and returns its exit code, or 128 plus the signal that ended it. Both of
/// its outputs go to `log`, or without one to standard error.
int run_program(std::vector<std::string> words, const std::optional<std::filesystem::path>& log);

/// A private folder that is deleted at the end of its scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

  /// Empty if there is no such file.
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace perclock::internal
