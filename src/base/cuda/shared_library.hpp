#pragma once

#include <string>
#include <vector>

namespace perclock::internal {

/// One of NVIDIA's libraries, opened on first use so that perclock loads where there is no driver.
/// It is never closed: these libraries leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// Takes a copy that the process already holds; else that of NVIDIA's Python package beside ours;
  /// else the dynamic loader's; else one in `folders`. Throws DeviceError, ending in `advice`.
  SharedLibrary(std::string file, const std::vector<std::string>& folders,
                const std::string& advice);

  /// Null if the library lacks the function.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address(name));
  }

  /// Throws DeviceError if the library lacks the function.
  template <class Function>
  Function* require(const char* name) const {
    return reinterpret_cast<Function*>(required_address(name));
  }

  /// Opens `file` too, if it lies in the folder that holds this library's `function`.
  void preload_beside(const char* function, const std::string& file) const;

 private:
  void* address(const char* name) const;
  void* required_address(const char* name) const;

  std::string file_;
  void* handle_;
};

/// Declares a member that holds a function of the member `library`, under the function's own name.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PERCLOCK_LOAD(function) \
  decltype(::function)* function = library.require<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

/// Whether the process already holds a library of that name.
bool is_loaded(const char* file);

/// Where the CUDA toolkit's libraries may be, if the dynamic loader does not know.
std::vector<std::string> toolkit_library_folders();

}  // namespace perclock::internal
