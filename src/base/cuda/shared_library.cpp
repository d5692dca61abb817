#include "base/cuda/shared_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <utility>

#include "perclock/error.hpp"

namespace perclock::internal {

SharedLibrary::SharedLibrary(std::string file, const std::vector<std::string>& folders,
                             const std::string& advice)
    : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW)) {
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
  // In a Python installation, NVIDIA's packages lie beside perclock's.
  if (Dl_info self{}; dladdr(reinterpret_cast<void*>(&toolkit_library_folders), &self) != 0) {
    folders.push_back(std::filesystem::path(self.dli_fname).parent_path() / "../nvidia/cu13/lib");
  }
  folders.emplace_back(PERCLOCK_TOOLKIT_LIBRARY_DIR);
  folders.emplace_back(PERCLOCK_CUPTI_LIBRARY_DIR);
  folders.emplace_back("/usr/local/cuda/lib64");
  folders.emplace_back("/usr/local/cuda/extras/CUPTI/lib64");
  return folders;
}

}  // namespace perclock::internal
