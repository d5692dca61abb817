#pragma once

// Runs NVIDIA's tools. No shell is involved, so every word reaches them as it is.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace perclock::internal {

/// Looks on the PATH, and then where CUDA toolkits and NVIDIA's packages put their programs.
std::optional<std::filesystem::path> find_tool(const std::string& name);

/// Pointers into the words, and then a null one.
std::vector<char*> argv_of(std::vector<std::string>& words);

/// Waits for the program, and returns its exit code, or 128 plus the signal that ended it. Both of
/// its outputs go to `log`, or without one to standard error. Throws DeviceError if it cannot
/// start.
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
