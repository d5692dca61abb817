#include "base/files.hpp"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <new>
#include <optional>
#include <random>
#include <system_error>

#include "base/format.hpp"
#include "base/units.hpp"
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
  std::size_t capacity = converted.size();
  iconv(converter.get(), &from, &left, &to, &capacity);
  if (left > 0) return std::nullopt;
  converted.resize(converted.size() - capacity);
  return converted;
}

namespace fs = std::filesystem;

class File {
 public:
  File(const fs::path& path, int flags)
      : descriptor_(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)) {
    if (descriptor_ < 0) fail();
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  void write(std::string_view text) const {
    while (!text.empty()) {
      const ssize_t written = ::write(descriptor_, text.data(), text.size());
      if (written < 0 && errno != EINTR) fail();
      if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void sync() const {
    if (fsync(descriptor_) != 0) fail();
  }

 private:
  [[noreturn]] static void fail() { throw std::system_error(errno, std::generic_category()); }

  int descriptor_;
};

// A new file beside the target, removed again unless it takes the target's place.
class Draft {
 public:
  explicit Draft(const fs::path& target)
      : target_(follow_links(target)),
        path_(target_.parent_path() / formatted(".perclock-{:08x}", std::random_device()())),
        file_(path_, O_CREAT | O_EXCL) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  void commit(std::string_view text) const {
    file_.write(text);
    file_.sync();
    if (fs::exists(target_)) fs::permissions(path_, fs::status(target_).permissions());
    fs::rename(path_, target_);
  }

 private:
  // Also a link to a file that is not there yet. fs::status has already refused a loop.
  static fs::path follow_links(fs::path path) {
    while (fs::is_symlink(path)) path = path.parent_path() / fs::read_symlink(path);
    return path;
  }

  fs::path target_;
  fs::path path_;
  File file_;
};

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

void check_writable(const fs::path& path) {
  try {
    const fs::file_status status = fs::status(path);
    if (fs::is_directory(status) || !path.has_filename()) {
      throw InputError(formatted("cannot write \"{}\": name a file, not a folder", path.string()));
    }
    if (fs::exists(status) && access(path.c_str(), W_OK) != 0) {
      throw std::system_error(errno, std::generic_category());
    }
    if (!fs::is_other(status)) const Draft trial(path);
  } catch (const std::system_error& error) {
    if (is_lack_of_space(error.code().value()))
      throw std::system_error(error.code(), formatted("cannot write \"{}\"", path.string()));
    throw InputError(formatted("cannot write \"{}\": {}", path.string(), error.code().message()));
  }
}

void write_atomically(const fs::path& path, std::string_view text) {
  if (fs::is_other(path)) {
    File(path, 0).write(text);
  } else {
    Draft(path).commit(text);
  }
}

}  // namespace perclock::internal
