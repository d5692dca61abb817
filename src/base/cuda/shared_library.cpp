#include "base/cuda/shared_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

void* open_best_copy(const std::string& file) {
  Dl_info self{};
  if (!is_loaded(file.c_str()) && dladdr(reinterpret_cast<void*>(&open_best_copy), &self) != 0) {
    const auto site_packages = std::filesystem::path(self.dli_fname).parent_path().parent_path();
    // A relative path would load whatever lies in the working folder.
    if (site_packages.is_relative()) return dlopen(file.c_str(), RTLD_NOW);
    void* const handle = dlopen((site_packages / "nvidia/cu13/lib" / file).c_str(), RTLD_NOW);
    if (handle != nullptr) return handle;
  }
  return dlopen(file.c_str(), RTLD_NOW);
}

}  // namespace

SharedLibrary::SharedLibrary(std::string file, const std::vector<std::string>& folders,
                             const std::string& advice)
    : file_(std::move(file)), handle_(open_best_copy(file_)) {
  if (handle_ != nullptr) return;
  const std::string cause = dlerror();
  for (const std::string& folder : folders) {
    handle_ = dlopen((folder + "/" + file_).c_str(), RTLD_NOW);
    if (handle_ != nullptr) return;
  }
  throw DeviceError("cannot load " + cause + "; " + advice);
}

void SharedLibrary::preload_beside(const char* function, const std::string& file) const {
  if (Dl_info library{}; dladdr(required_address(function), &library) != 0)
    dlopen(std::filesystem::path(library.dli_fname).replace_filename(file).c_str(), RTLD_NOW);
}

void* SharedLibrary::address(const char* name) const { return dlsym(handle_, name); }

void* SharedLibrary::required_address(const char* name) const {
  void* const found = address(name);
  if (found == nullptr) throw DeviceError(file_ + " is too old: it lacks " + name);
  return found;
}

bool is_loaded(const char* file) { return dlopen(file, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

std::vector<std::string> toolkit_library_folders() {
  std::vector<std::string> folders;
  if (const char* const home = std::getenv("CUDA_HOME")) {
    folders = {std::string(home) + "/lib64", std::string(home) + "/lib"};
  }
  folders.emplace_back(PERCLOCK_TOOLKIT_LIBRARY_DIR);
  folders.emplace_back(PERCLOCK_CUPTI_LIBRARY_DIR);
  folders.emplace_back("/usr/local/cuda/lib64");
  folders.emplace_back("/usr/local/cuda/extras/CUPTI/lib64");
  return folders;
}

}  // namespace perclock::internal
