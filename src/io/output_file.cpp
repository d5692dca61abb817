#include "io/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "core/format.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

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
