#include "io/input_file.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/format.hpp"
#include "core/units.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {

std::string read_input(const std::filesystem::path& path, std::size_t most_bytes) {
  const auto refusal = [&](const std::string& cause) {
    return InputError(formatted("{}: {}", path.string(), cause));
  };
  const std::string too_large = "it is larger than " + exact_bytes(most_bytes);
  if (std::error_code error; file_size(path, error) > most_bytes && !error)
    throw refusal(too_large);

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) throw refusal(std::generic_category().message(errno));
  std::string text;
  std::array<char, 65536> piece{};
  while (const std::size_t bytes = std::fread(piece.data(), 1, piece.size(), file.get())) {
    text.append(piece.data(), bytes);
    if (text.size() > most_bytes) throw refusal(too_large);
  }
  if (std::ferror(file.get()) != 0) throw refusal(std::generic_category().message(errno));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw refusal("it is UTF-16; save it as UTF-8");
  return text;
}

}  // namespace perclock::internal
