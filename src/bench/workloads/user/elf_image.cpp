#include "bench/workloads/user/elf_image.hpp"

#include <elf.h>

#include <cstring>
#include <sstream>
#include <string_view>
#include <vector>

#include "formats/binary_file.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

template <class T>
T read_at(const std::string& image, std::size_t offset) {
  if (offset > image.size() || image.size() - offset < sizeof(T)) {
    throw InputError("the library is cut short; build it again");
  }
  T value{};
  std::memcpy(&value, &image[offset], sizeof(T));
  return value;
}

std::string text_at(const std::string& image, std::size_t offset) {
  std::string text;
  while (const char next = read_at<char>(image, offset++)) text += next;
  return text;
}

Elf64_Shdr section_at(const std::string& image, std::size_t index) {
  return read_at<Elf64_Shdr>(image,
                             read_at<Elf64_Ehdr>(image, 0).e_shoff + index * sizeof(Elf64_Shdr));
}

// An empty section if there is none.
Elf64_Shdr section_of_type(const std::string& image, Elf64_Word type) {
  for (std::size_t i = 0; i < read_at<Elf64_Ehdr>(image, 0).e_shnum; ++i) {
    if (section_at(image, i).sh_type == type) return section_at(image, i);
  }
  return {};
}

std::filesystem::path with_origin(std::string entry, const std::filesystem::path& folder) {
  for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
    if (entry.starts_with(origin)) entry.replace(0, origin.size(), folder.string());
  }
  return entry;
}

}  // namespace

std::string read_image(const std::filesystem::path& path) {
  constexpr std::uintmax_t largest = std::uintmax_t{2} << 30U;
  const BinaryFile file(path);
  if (file.size() > largest) throw InputError("a plug-in has at most 2 GiB");
  std::string image = file.text(0, file.size());
  if (!image.starts_with(ELFMAG) || read_at<Elf64_Ehdr>(image, 0).e_type != ET_DYN) {
    throw InputError("not a shared library; build it with -shared -fPIC");
  }
  return image;
}

void make_unique_symbols_local(std::string& image) {
  const Elf64_Shdr symbols = section_of_type(image, SHT_DYNSYM);
  for (std::size_t at = 0; at < symbols.sh_size; at += sizeof(Elf64_Sym)) {
    auto symbol = read_at<Elf64_Sym>(image, symbols.sh_offset + at);
    if (ELF64_ST_BIND(symbol.st_info) != STB_GNU_UNIQUE) continue;
    symbol.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info));
    std::memcpy(&image[symbols.sh_offset + at], &symbol, sizeof(symbol));
  }
}

std::map<std::string, std::filesystem::path> own_dependencies(const std::string& image,
                                                              const std::filesystem::path& folder) {
  const Elf64_Shdr dynamic = section_of_type(image, SHT_DYNAMIC);
  std::vector<std::string> names;
  std::string search_path;
  for (std::size_t at = 0; at < dynamic.sh_size; at += sizeof(Elf64_Dyn)) {
    const auto entry = read_at<Elf64_Dyn>(image, dynamic.sh_offset + at);
    const auto text = [&] {
      return text_at(image, section_at(image, dynamic.sh_link).sh_offset + entry.d_un.d_val);
    };
    if (entry.d_tag == DT_NEEDED) names.push_back(text());
    if (entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH) search_path = text();
  }

  std::map<std::string, std::filesystem::path> found;
  std::istringstream entries(search_path);
  for (std::string entry; std::getline(entries, entry, ':');) {
    for (const std::string& name : names) {
      const std::filesystem::path file = with_origin(entry, folder) / name;
      if (std::error_code error; is_regular_file(file, error)) found.emplace(name, canonical(file));
    }
  }
  return found;
}

}  // namespace perclock::internal
