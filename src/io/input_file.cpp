#include "io/input_file.hpp"

#include <iconv.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <new>
#include <optional>
#include <system_error>

#include "core/format.hpp"
#include "core/units.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

using namespace std::string_view_literals;

// The text starts with a byte-order mark, which is dropped.
std::optional<std::string> as_utf8(std::string& text, const char* encoding) {
  void* const opened = iconv_open("UTF-8", encoding);
  if (std::bit_cast<std::intptr_t>(opened) == -1) return std::nullopt;
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string converted(text.size() / 2 * 3, '\0');
  char* from = text.data();
  char* to = converted.data();
  std::size_t left = text.size();
  std::size_t room = converted.size();
  iconv(converter.get(), &from, &left, &to, &room);
  if (left > 0) return std::nullopt;
  converted.resize(converted.size() - room);
  return converted;
}

}  // namespace

std::string read_input(const std::filesystem::path& path, std::size_t most_bytes) {
  const auto refusal = [&](const std::string& cause) {
    return InputError(formatted("{}: {}", path.string(), cause));
  };
  const std::string too_large = "it is larger than " + exact_bytes(most_bytes);
  if (std::error_code error; file_size(path, error) > most_bytes && !error)
    throw refusal(too_large);

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file && errno == ENOMEM) throw std::bad_alloc();
  if (!file) throw refusal(std::generic_category().message(errno));
  std::string text;
  std::array<char, 65536> piece{};
  while (const std::size_t bytes = std::fread(piece.data(), 1, piece.size(), file.get())) {
    text.append(piece.data(), bytes);
    if (text.size() > most_bytes) throw refusal(too_large);
  }
  if (std::ferror(file.get()) != 0) throw refusal(std::generic_category().message(errno));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
      text.starts_with("\0\0\xFE\xFF"sv)) {
    std::optional<std::string> converted =
        as_utf8(text, text.starts_with("\xFF\xFE\0\0"sv) || text[0] == 0 ? "UTF-32" : "UTF-16");
    if (!converted) throw refusal("it starts as UTF-16 or UTF-32, but is cut off or damaged");
    return *std::move(converted);
  }
  return text;
}

}  // namespace perclock::internal
