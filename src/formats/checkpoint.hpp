#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/stored_tensor.hpp"

namespace perclock::internal {

/// The tensors of a model, of which only the headers have been read.
class Checkpoint {
 public:
  /// A safetensors file, an index of shards, a model's folder, or its folder in Hugging Face's
  /// cache. Throws InputError, which names the file and the cause.
  explicit Checkpoint(const std::filesystem::path& path);

  /// By name, and no two have the same.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  const StoredTensor* find(std::string_view name) const;

  /// Every file that was read.
  const std::vector<std::filesystem::path>& files() const { return files_; }

  /// The names of the other safetensors files, if a folder was given.
  const std::vector<std::string>& files_left_out() const { return files_left_out_; }

 private:
  void add_file(const std::filesystem::path& path);
  void add_index(const std::filesystem::path& path);

  std::vector<StoredTensor> tensors_;
  std::vector<std::filesystem::path> files_;
  std::vector<std::string> files_left_out_;
};

}  // namespace perclock::internal
