#include "workloads/user/plugin_library.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string_view>
#include <utility>

#include "core/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

std::string read_image(const std::string& path) {
  constexpr std::uintmax_t largest = std::uintmax_t{2} << 30U;
  const std::uintmax_t bytes = std::filesystem::file_size(path);
  if (bytes > largest) throw InputError("a plug-in has at most 2 GiB");
  std::string image(bytes, '\0');
  std::ifstream(path, std::ios::binary).read(image.data(), static_cast<std::streamsize>(bytes));
  return image;
}

template <class T>
T read_at(const std::string& image, std::size_t offset) {
  if (offset > image.size() || image.size() - offset < sizeof(T)) {
    throw InputError("the library is cut short; build it again");
  }
  T value{};
  std::memcpy(&value, &image[offset], sizeof(T));
  return value;
}

// GCC marks the statics of templates and inline functions as unique in the process, even in a
// library that is opened locally. Two builds of one source would then share their tables.
void make_unique_symbols_local(std::string& image) {
  if (!image.starts_with(ELFMAG) || read_at<Elf64_Ehdr>(image, 0).e_type != ET_DYN) {
    throw InputError("not a shared library; build it with -shared -fPIC");
  }
  const auto header = read_at<Elf64_Ehdr>(image, 0);
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = read_at<Elf64_Shdr>(image, header.e_shoff + i * sizeof(Elf64_Shdr));
    if (section.sh_type != SHT_DYNSYM) continue;
    for (std::size_t at = 0; at < section.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = read_at<Elf64_Sym>(image, section.sh_offset + at);
      if (ELF64_ST_BIND(symbol.st_info) != STB_GNU_UNIQUE) continue;
      symbol.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info));
      std::memcpy(&image[section.sh_offset + at], &symbol, sizeof(symbol));
    }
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
