#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "perclock/error.hpp"

namespace perclock::internal {

/// A regular file, read at any offset and from any thread. It is not mapped, since a mapped file
/// that shrinks kills its reader. Every failure is an InputError that names the file.
class BinaryFile {
 public:
  explicit BinaryFile(std::filesystem::path path);
  BinaryFile(const BinaryFile&) = delete;
  BinaryFile& operator=(const BinaryFile&) = delete;
  ~BinaryFile();

  std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const;

  /// As much of that range as the file has.
  std::string text(std::uint64_t offset, std::size_t most_bytes) const;

  InputError refusal(const std::string& cause) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace perclock::internal
