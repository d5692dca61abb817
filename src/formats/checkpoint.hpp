#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/quant_config.hpp"
#include "formats/stored_tensor.hpp"

namespace perclock::internal {

/// The tensors of a model, of which only the headers have been read, and its quantization config.
/// Where there is an index, a tensor counts only in the shard that the index names.
class Checkpoint {
 public:
  /// A safetensors file, an index of shards, a model's folder, or its folder in Hugging Face's
  /// cache. Throws InputError, which names the file and the cause.
  explicit Checkpoint(const std::filesystem::path& path);

  /// By name, and no two have the same.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }
  const StoredTensor* find(std::string_view name) const;
  std::span<const StoredTensor> starting_with(std::string_view prefix) const;

  /// If one shard was given: the names that its index puts in the others.
  std::span<const std::string> in_other_shards(std::string_view prefix) const;

  /// What the shards hold beyond what the index puts in them.
  const std::vector<StoredTensor>& stale() const { return stale_; }

  const QuantConfig& config() const { return config_; }

  /// Every file that was read.
  const std::vector<std::filesystem::path>& files() const { return files_; }

  /// The names of the other safetensors files, if a folder was given.
  const std::vector<std::string>& files_left_out() const { return files_left_out_; }

 private:
  void add_file(const std::filesystem::path& path);
  void add_index(const std::filesystem::path& path);
  void add_lone_file(const std::filesystem::path& path);
  void drop_stale(std::size_t first, std::vector<std::string> indexed);

  std::vector<StoredTensor> tensors_;
  std::vector<StoredTensor> stale_;
  std::vector<std::string> in_other_shards_;
  QuantConfig config_;
  std::vector<std::filesystem::path> files_;
  std::vector<std::string> files_left_out_;
};

}  // namespace perclock::internal
