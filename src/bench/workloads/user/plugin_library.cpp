#include "bench/workloads/user/plugin_library.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <string_view>
#include <utility>

#include "base/format.hpp"
#include "bench/workloads/user/elf_image.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

struct Dependency {
  std::filesystem::path file;
  std::filesystem::file_time_type written;
};

// A process holds one library of each name. Two plug-ins that each bring their own would both run
// the first one's code, and seem equally fast.
void claim_dependencies(const std::map<std::string, std::filesystem::path>& dependencies) {
  static std::map<std::string, Dependency> claimed;
  for (const auto& [name, file] : dependencies) {
    const auto written = last_write_time(file);
    if (void* const loaded = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
      dlclose(loaded);
    } else {
      claimed.erase(name);
    }
    const Dependency& first = claimed.try_emplace(name, Dependency{file, written}).first->second;
    if (first.file == file && first.written == written) continue;
    throw InputError(
        formatted("it links {}, and this process holds {}, which would run in its place; link it "
                  "statically, or give each build's library its own name",
                  file.string(), first.file == file ? "an earlier build" : first.file.string()));
  }
}

// The loader knows a library by its path, so the copy stays open to keep that path its own.
void* open_copy(std::string_view image) {
  const int copy = memfd_create("perclock-plugin", MFD_CLOEXEC);
  if (copy < 0) return nullptr;
  ssize_t written = 0;
  while (!image.empty() && (written = write(copy, image.data(), image.size())) > 0) {
    image.remove_prefix(written);
  }
  const std::string path = formatted("/proc/self/fd/{}", copy);
  void* const library = image.empty() ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr) close(copy);
  return library;
}

// A library that finds others beside it, through $ORIGIN, can be opened only where it lies.
void* open_in_place(const std::string& path) {
  const std::string absolute = std::filesystem::absolute(path);
  if (dlopen(absolute.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) {
    throw InputError("this process holds an earlier build of it; give the new one another name");
  }
  void* const library = dlopen(absolute.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw InputError(formatted("cannot load {}", dlerror()));
  return library;
}

}  // namespace

const PerclockPlugin& load_plugin(const std::string& path) {
  static std::map<std::pair<std::size_t, std::size_t>, void*> libraries;  // by size and hash
  std::string image = read_image(path);
  claim_dependencies(own_dependencies(image, std::filesystem::absolute(path).parent_path()));
  void*& library = libraries[{image.size(), std::hash<std::string>()(image)}];
  if (library == nullptr) {
    make_unique_symbols_local(image);
    library = open_copy(image);
    if (library == nullptr) library = open_in_place(path);
  }

  const auto* const plugin = static_cast<const PerclockPlugin*>(dlsym(library, "perclock_plugin"));
  if (plugin == nullptr) {
    throw InputError("the library does not define perclock_plugin; see perclock/plugin.h");
  }
  if (plugin->version != PERCLOCK_PLUGIN_VERSION) {
    throw InputError(formatted("the plug-in has interface version {}, and this perclock has {}",
                               plugin->version, PERCLOCK_PLUGIN_VERSION));
  }
  if (plugin->launch == nullptr) throw InputError("the plug-in has no launch function");
  return *plugin;
}

}  // namespace perclock::internal
