#include "formats/binary_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

namespace perclock::internal {

// Without O_NONBLOCK, opening a named pipe would wait for its writer.
BinaryFile::BinaryFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) throw refusal(std::generic_category().message(errno));
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    throw refusal("it is not a regular file");
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
}

BinaryFile::~BinaryFile() { close(descriptor_); }

void BinaryFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t bytes = pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes < 0) throw refusal(std::generic_category().message(errno));
    if (bytes == 0) throw refusal("it was truncated while it was being read");
    offset += static_cast<std::uint64_t>(bytes);
    out = out.subspan(static_cast<std::size_t>(bytes));
  }
}

std::string BinaryFile::text(std::uint64_t offset, std::size_t most_bytes) const {
  std::string text(std::min(most_bytes, size_ - std::min(offset, size_)), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

InputError BinaryFile::refusal(const std::string& cause) const {
  return InputError{path_.string() + ": " + cause};
}

}  // namespace perclock::internal
