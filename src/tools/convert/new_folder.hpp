#pragma once

// A model's folder, which appears whole or not at all.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace perclock::internal {

/// It is built under a hidden name beside its place, and removed unless it is published.
class NewFolder {
 public:
  /// Throws InputError if anything but an empty folder is there, or if the disk lacks `bytes`.
  NewFolder(const std::filesystem::path& place, std::uint64_t bytes);
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;
  ~NewFolder();

  const std::filesystem::path& path() const { return hidden_; }
  void publish();

 private:
  std::filesystem::path place_;
  std::filesystem::path hidden_;
};

/// A safetensors file whose tensors are known beforehand, and are written in any order, in pieces.
class ShardWriter {
 public:
  /// Of each tensor it takes the name, type, shape and bytes.
  ShardWriter(std::filesystem::path path, std::vector<StoredTensor> tensors);
  ShardWriter(const ShardWriter&) = delete;
  ShardWriter& operator=(const ShardWriter&) = delete;
  ~ShardWriter();

  /// After what the tensor has been given so far.
  void append(const std::string& tensor, std::span<const std::byte> bytes);

  /// Writes the header, without which no reader takes the file, and waits for the disk.
  void finish();

 private:
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes);
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::map<std::string, std::uint64_t> next_offsets_;
  std::string header_;
  int descriptor_ = -1;
};

}  // namespace perclock::internal
